# libunspool.so, which is unspool::unspool in an installed package. It hides every library that the engine uses.
# These define all that include/unspool declares, so they go in whole.
add_library(unspool_shared SHARED $<TARGET_OBJECTS:unspool_engine> $<TARGET_OBJECTS:unspool_request>
  $<TARGET_OBJECTS:unspool_c_api> $<TARGET_OBJECTS:unspool_c_api_gpu>)
target_link_libraries(unspool_shared PRIVATE unspool_c_api_gpu unspool)
target_compile_features(unspool_shared INTERFACE cxx_std_20)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(unspool_shared PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
# The public structs gain members in minor versions.
set_target_properties(unspool_shared PROPERTIES OUTPUT_NAME unspool EXPORT_NAME unspool LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS ${exports})

install(TARGETS unspool_shared EXPORT unspool_engine COMPONENT engine INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/unspool/*.h)
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/unspool COMPONENT engine)
unspool_install_package(engine)

# pkg-config finds the prefix from the file's own place, so that the prefix can be moved.
file(RELATIVE_PATH way_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(unspool.pc.in unspool.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/unspool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT engine)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples/c/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT engine)
