# unspool_library(NAME [PUBLIC targets...] [PRIVATE targets...])
# Makes the static library unspool_NAME from the C++ files under the calling folder.
function(unspool_library name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  unspool_find_sources(sources)
  add_library(unspool_${name} STATIC ${sources})
  unspool_source_settings(unspool_${name})
  unspool_allow_unity(unspool_${name})
  target_link_libraries(unspool_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Sets `out` to the C++ files under the calling folder, less those of a subfolder that has a CMakeLists.txt of its own.
function(unspool_find_sources out)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  file(GLOB others RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(other ${others})
    cmake_path(GET other PARENT_PATH folder)
    list(FILTER sources EXCLUDE REGEX "^${folder}/")
  endforeach()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

function(unspool_source_settings target)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${UNSPOOL_WARNINGS}>" "$<$<COMPILE_LANGUAGE:CUDA>:${UNSPOOL_CUDA_FLAGS}>")
endfunction()

# For a file that is slow to compile and seldom runs. Not -O0: the linker keeps one copy of each inline function, and
# an unoptimised std::string from such a file would slow down the whole program.
function(unspool_optimise_lightly source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O1)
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

# Adds C++ and CUDA files to a library. Those named wgmma*.cu are compiled for sm_90a alone, and only in a build that has
# machine code for 9.0 and a toolkit that knows that target.
function(unspool_add_cuda_sources target)
  set(sources ${ARGN})
  set(hopper ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/wgmma[^/]*\\.cu$")
  list(FILTER hopper INCLUDE REGEX "/wgmma[^/]*\\.cu$")
  target_sources(${target} PRIVATE ${sources})
  if(NOT UNSPOOL_CUDA_TARGETS MATCHES "(^|;)90(-real)?(;|$)" OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
    return()
  endif()
  target_compile_definitions(${target} PRIVATE UNSPOOL_WGMMA)
  if(hopper)
    add_library(${target}_hopper OBJECT ${hopper})
    unspool_source_settings(${target}_hopper)
    set_target_properties(${target}_hopper PROPERTIES CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
    target_compile_options(${target}_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a -Xcompiler=-Wno-psabi)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_hopper>)
  endif()
endfunction()
