find_package(Boost CONFIG REQUIRED COMPONENTS context)

# unspool_harness_library(NAME files...) builds CUDA source for the host, against the headers in harness/include.
function(unspool_harness_library name)
  add_library(${name} STATIC ${ARGN})
  # Source properties belong to the calling folder, so src/ still builds these files as CUDA.
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  unspool_source_settings(${name})
  target_include_directories(${name} BEFORE PUBLIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/harness/include)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  # Kernels reinterpret memory as the device allows, and carry its unrolling pragmas.
  target_compile_options(${name} PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -include cuda_runtime.h)
endfunction()

get_property(runtime GLOBAL PROPERTY UNSPOOL_GPU_SOURCES)
unspool_harness_library(unspool_harness ${runtime} harness/block.cpp harness/runtime.cpp harness/warp_operations.cpp)
target_compile_definitions(unspool_harness PRIVATE UNSPOOL_CUDA_TARGETS="75-real,90")
target_link_libraries(unspool_harness PUBLIC unspool_base Boost::context)
# Nearly all of the emulation's time goes to these two.
set_property(SOURCE harness/block.cpp harness/warp_operations.cpp APPEND PROPERTY COMPILE_OPTIONS -O2)

unspool_test(harness SOURCES harness_test.cpp LINK unspool_harness)
add_subdirectory(backend)
