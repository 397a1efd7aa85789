# unspool_gpu_part(NAME) makes unspool_gpu_NAME from the folder NAME. tests/gpu builds the same files for the host
# harness. Each part is a library of its own, so that a program builds and links only those that it uses.
function(unspool_gpu_part name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp ${name}/*.cu)
  set_property(GLOBAL PROPERTY UNSPOOL_GPU_${name}_SOURCES ${sources})
  if(NOT UNSPOOL_HAS_CUDA OR NOT sources)
    return()
  endif()
  add_library(unspool_gpu_${name} STATIC ${sources})
  unspool_source_settings(unspool_gpu_${name})
  # Two shared libraries that each hold a copy, built for different cards, must never call into each other's.
  set_target_properties(unspool_gpu_${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(NOT name STREQUAL "runtime")
    target_link_libraries(unspool_gpu_${name} PUBLIC unspool_gpu_runtime)
  endif()
  target_link_libraries(unspool_gpu INTERFACE unspool_gpu_${name})
endfunction()

if(UNSPOOL_HAS_CUDA)
  add_library(unspool_gpu INTERFACE)
  add_library(unspool::gpu ALIAS unspool_gpu)
endif()
foreach(part runtime scan select sort segmented_sort top_k gemm)
  unspool_gpu_part(${part})
endforeach()

if(UNSPOOL_HAS_CUDA)
  target_link_libraries(unspool_gpu_runtime PUBLIC CUDA::cudart_static)
  # A semicolon would split the definition.
  list(JOIN UNSPOOL_CUDA_TARGETS "," targets)
  set_property(SOURCE runtime/device.cpp PROPERTY COMPILE_DEFINITIONS UNSPOOL_CUDA_TARGETS="${targets}")
endif()
