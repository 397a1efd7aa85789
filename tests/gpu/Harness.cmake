# unspool_harness_library(NAME files...) builds CUDA source for the host, against the headers in harness/include.
function(unspool_harness_library name)
  add_library(${name} STATIC ${ARGN})
  # Source properties belong to the calling folder, so src/ still builds these files as CUDA.
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  unspool_source_settings(${name})
  target_include_directories(${name} BEFORE PUBLIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/harness/include)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  # Kernels reinterpret memory as the device allows, and carry its unrolling pragmas.
  target_compile_options(${name} PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas -Wno-psabi)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -include cuda_runtime.h)
endfunction()
