# The package's libunspool.so, which holds its one copy of the engine and the kernels. The extensions, the command and
# C programs all link to it. Its name has no version, because a wheel cannot hold links.
add_library(unspool_python_library SHARED)
foreach(part engine request prompt c_api c_api_gpu dispatch)
  if(TARGET unspool_${part})
    target_sources(unspool_python_library PRIVATE $<TARGET_OBJECTS:unspool_${part}>)
  endif()
endforeach()
target_link_libraries(unspool_python_library PRIVATE unspool_c_api_gpu unspool)

# Beyond what an installed library exports, this has what the server and unspool._gpu call.
set(public_exports ${PROJECT_SOURCE_DIR}/src/library/exports.map)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_exports})
file(READ ${public_exports} names)
string(REPLACE [[extern "C++" {]] [[extern "C++" {
      unspool::dispatch::*;
      unspool::has_filter*;
      unspool::is_filter*;
      unspool::switch_off_unimplemented_filters*;
      unspool::text::steady_tail*;]] names "${names}")
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "@names@" @ONLY)
target_link_options(unspool_python_library PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(unspool_python_library PROPERTIES OUTPUT_NAME unspool LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE}/lib)
install(TARGETS unspool_python_library LIBRARY DESTINATION unspool/lib COMPONENT python EXCLUDE_FROM_ALL)

# The package's folder is laid out as a prefix, in a build folder too.
function(unspool_add_to_package folder)
  file(MAKE_DIRECTORY ${UNSPOOL_PYTHON_PACKAGE}/${folder})
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${UNSPOOL_PYTHON_PACKAGE}/${folder}/${name} SYMBOLIC)
  endforeach()
  install(FILES ${ARGN} DESTINATION unspool/${folder} COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

set(way_to_headers ../../include)
configure_file(${PROJECT_SOURCE_DIR}/src/library/unspool.pc.in unspool.pc @ONLY)
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/c/*)
unspool_add_to_package(lib/pkgconfig ${CMAKE_CURRENT_BINARY_DIR}/unspool.pc)
unspool_add_to_package(include/unspool ${PROJECT_SOURCE_DIR}/include/unspool/c_api.h)
unspool_add_to_package(share/doc/unspool/examples ${examples})
