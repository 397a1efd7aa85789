# tests/gpu builds the same files for the host harness.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp runtime/*.cu)
set_property(GLOBAL PROPERTY UNSPOOL_GPU_SOURCES ${sources})

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_gpu STATIC ${sources})
  unspool_source_settings(unspool_gpu)
  # A semicolon would split the definition.
  list(JOIN UNSPOOL_CUDA_TARGETS "," targets)
  set_property(SOURCE runtime/device.cpp PROPERTY COMPILE_DEFINITIONS UNSPOOL_CUDA_TARGETS="${targets}")
  target_link_libraries(unspool_gpu PUBLIC CUDA::cudart_static)
endif()
