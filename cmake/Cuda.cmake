# Finds the CUDA toolkit and sets UNSPOOL_HAS_CUDA. Without one that serves, the build gives the CPU engine.
# UNSPOOL_CUDA_TARGETS is the final list of targets, such as "61-real;90".
set(UNSPOOL_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for when a usable toolkit is found")
set(UNSPOOL_HAS_CUDA OFF)

include(${CMAKE_CURRENT_LIST_DIR}/CudaToolkit.cmake)
unspool_choose_cuda()

if(UNSPOOL_CUDA_TARGETS)
  # The cache keeps what was asked for, so that `native` follows a change of card.
  set(CMAKE_CUDA_ARCHITECTURES ${UNSPOOL_CUDA_TARGETS})
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(UNSPOOL_HAS_CUDA ON)
  message(STATUS "CUDA targets: ${UNSPOOL_CUDA_TARGETS}")
endif()

# --fmad=false for the reason given beside -ffp-contract in Toolchain.cmake.
# -compress-all, unlike --compress-mode, asks for no newer driver than the toolkit's oldest.
set(UNSPOOL_CUDA_FLAGS --fmad=false -Wno-deprecated-gpu-targets -Xfatbin=-compress-all
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-ffp-contract=off)
if(UNSPOOL_WERROR)
  list(APPEND UNSPOOL_CUDA_FLAGS -Werror=all-warnings -Xcompiler=-Werror)
endif()
