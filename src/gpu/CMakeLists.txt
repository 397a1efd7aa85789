# tests/gpu builds the same files for the host harness.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp runtime/*.cu)
set_property(GLOBAL PROPERTY UNSPOOL_GPU_SOURCES ${sources})

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_gpu STATIC ${sources})
  unspool_source_settings(unspool_gpu)
  target_link_libraries(unspool_gpu PUBLIC CUDA::cudart_static)
endif()
