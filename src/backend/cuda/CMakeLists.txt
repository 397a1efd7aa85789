# tests/backend/cuda builds the same files for the host harness.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
set_property(GLOBAL PROPERTY UNSPOOL_CUDA_BACKEND_SOURCES ${sources})

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_backend_cuda STATIC)
  unspool_add_cuda_sources(unspool_backend_cuda ${sources})
  target_link_libraries(unspool_backend_cuda PUBLIC unspool_gpu_sampling)
else()
  add_library(unspool_backend_cuda STATIC absent.cpp)
endif()
unspool_source_settings(unspool_backend_cuda)
target_link_libraries(unspool_backend_cuda PUBLIC unspool_backend)
