# Host compiler settings shared by every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(UNSPOOL_CCACHE ccache)
if(UNSPOOL_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${UNSPOOL_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${UNSPOOL_CCACHE})
endif()

# Left to itself the compiler fuses a multiply and an add in one copy of a loop and not in another, and a result would
# then depend on the row count. Kernels ask for each fused multiply-add by name.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

set(UNSPOOL_WARNINGS -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(UNSPOOL_WERROR)
  list(APPEND UNSPOOL_WARNINGS -Werror)
endif()

if(UNSPOOL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(UNSPOOL_SANITIZE_THREADS)
  set(sanitizers -fsanitize=thread)
endif()
if(sanitizers)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-fno-omit-frame-pointer>")
  add_link_options(${sanitizers})
endif()
