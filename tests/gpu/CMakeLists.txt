find_package(Boost CONFIG REQUIRED COMPONENTS context)

get_property(runtime GLOBAL PROPERTY UNSPOOL_GPU_runtime_SOURCES)
list(FILTER runtime EXCLUDE REGEX "/tensor_map\\.cpp$")
unspool_harness_library(unspool_harness ${runtime} harness/block.cpp harness/hopper.cpp harness/runtime.cpp harness/warp_operations.cpp)
target_compile_definitions(unspool_harness PRIVATE UNSPOOL_CUDA_TARGETS="75-real,90")
target_compile_definitions(unspool_harness PUBLIC UNSPOOL_WGMMA)
target_link_libraries(unspool_harness PUBLIC unspool_base Boost::context)
# Nearly all of the emulation's time goes to these two.
set_property(SOURCE harness/block.cpp harness/hopper.cpp harness/warp_operations.cpp APPEND PROPERTY COMPILE_OPTIONS -O2)

unspool_test(harness SOURCES harness_test.cpp LINK unspool_harness)

# unspool_primitive_test(NAME PARTS parts... SOURCES files...) builds tests twice: NAME_on_harness_test, and with CUDA
# NAME_test, which skips without a GPU. Sources that instantiate templates are .cu files.
function(unspool_primitive_test name)
  cmake_parse_arguments(arg "" "" "PARTS;SOURCES" ${ARGN})
  # An absolute path would enter __FILE__, and then no other clone could share the compiled test.
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR})
  set(copies)
  foreach(source ${arg_SOURCES})
    # One file cannot be both C++ and CUDA in one folder.
    set(copy ${CMAKE_CURRENT_BINARY_DIR}/${source}.on_harness.cpp)
    file(CONFIGURE OUTPUT ${copy} CONTENT "#include \"${folder}/${source}\"  // NOLINT\n")
    list(APPEND copies ${copy})
  endforeach()
  list(TRANSFORM arg_PARTS PREPEND unspool_harness_ OUTPUT_VARIABLE on_harness)
  unspool_test(${name}_on_harness SOURCES ${copies} LINK ${on_harness} unspool_harness)
  target_compile_definitions(${name}_on_harness_test PRIVATE UNSPOOL_ON_HARNESS)
  if(UNSPOOL_HAS_CUDA)
    list(TRANSFORM arg_PARTS PREPEND unspool_gpu_ OUTPUT_VARIABLE on_gpu)
    unspool_test(${name} SOURCES ${arg_SOURCES} LINK ${on_gpu} unspool_gpu_runtime unspool_base)
  endif()
endfunction()

foreach(part scan select sort segmented_sort top_k gemm sampling embedding)
  get_property(sources GLOBAL PROPERTY UNSPOOL_GPU_${part}_SOURCES)
  if(sources)
    unspool_harness_library(unspool_harness_${part} ${sources})
    target_link_libraries(unspool_harness_${part} PUBLIC unspool_harness)
  endif()
endforeach()
unspool_add_test_folders()
