# unspool_library(NAME [PUBLIC targets...] [PRIVATE targets...])
# Makes the static library unspool_NAME from the C++ files of the calling folder.
function(unspool_library name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(unspool_${name} STATIC ${sources})
  unspool_source_settings(unspool_${name})
  unspool_allow_unity(unspool_${name})
  target_link_libraries(unspool_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

function(unspool_source_settings target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${UNSPOOL_WARNINGS}>" "$<$<COMPILE_LANGUAGE:CUDA>:${UNSPOOL_CUDA_FLAGS}>")
endfunction()

# Most of a small file's compile time goes to the headers that it shares with its neighbours. CMake leaves out of the
# batch any file that has flags of its own.
function(unspool_allow_unity target)
  if(UNSPOOL_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # g++ takes a batched file for a header, where this warning would be right.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()
