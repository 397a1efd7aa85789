# unspool_library(NAME [PUBLIC targets...] [PRIVATE targets...])
# Makes the static library unspool_NAME from the C++ files of the calling folder.
function(unspool_library name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(unspool_${name} STATIC ${sources})
  unspool_source_settings(unspool_${name})
  target_link_libraries(unspool_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

function(unspool_source_settings target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${UNSPOOL_WARNINGS}>" "$<$<COMPILE_LANGUAGE:CUDA>:${UNSPOOL_CUDA_FLAGS}>")
endfunction()
