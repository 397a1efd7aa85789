# The example also runs on the harness, where its output is checked without a GPU.
add_executable(primitives_example_on_harness ${PROJECT_SOURCE_DIR}/examples/primitives/main.cpp)
target_link_libraries(primitives_example_on_harness PRIVATE unspool_harness_gemm unspool_harness_scan unspool_harness_sort)

if(UNSPOOL_HAS_CUDA)
  # The same template instances, as PTX that any card from Turing on runs, and as machine code for Turing alone.
  foreach(kind virtual real)
    add_library(plugin_${kind} MODULE plugin.cu)
    set_target_properties(plugin_${kind} PROPERTIES
      CUDA_ARCHITECTURES 75-${kind} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    target_link_libraries(plugin_${kind} PRIVATE unspool_gpu_scan unspool_gpu_sort)
  endforeach()
endif()
