# `cpack` in the build folder writes a .deb and a tarball.
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT cli)

# The component deb holds what only the .deb has.
file(READ unspool.service unit)
string(REPLACE /usr/local/bin/ /usr/bin/ unit "${unit}")
file(CONFIGURE OUTPUT unspool.service CONTENT "@unit@" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS unspool.service)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/unspool.service DESTINATION lib/systemd/system COMPONENT deb EXCLUDE_FROM_ALL)
install(FILES debian/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT deb EXCLUDE_FROM_ALL)

# The component tarball adds the libraries that the other components need.
install(CODE "
  include([[${CMAKE_CURRENT_SOURCE_DIR}/CarryLibraries.cmake]])
  unspool_carry_libraries(
    PROGRAM [[${CMAKE_INSTALL_BINDIR}/$<TARGET_FILE_NAME:unspool_cli>]]
    LIBRARY [[${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:unspool_shared>]]
    FOLDER [[${CMAKE_INSTALL_LIBDIR}/unspool]]
    LICENCES [[${CMAKE_INSTALL_DOCDIR}/libraries]])"
  COMPONENT tarball EXCLUDE_FROM_ALL)

# The terms of the libraries that are compiled in, and the texts to which Debian's copyright files refer.
set(licences ${CMAKE_INSTALL_DOCDIR}/libraries)
foreach(component deb tarball)
  foreach(package libboost-dev libcli11-dev nlohmann-json3-dev rapidjson-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package}
      COMPONENT ${component} EXCLUDE_FROM_ALL OPTIONAL)
  endforeach()
  install(FILES ${PROJECT_BINARY_DIR}/xgrammar-licence DESTINATION ${licences} RENAME xgrammar
    COMPONENT ${component} EXCLUDE_FROM_ALL)
endforeach()
install(DIRECTORY /usr/share/common-licenses DESTINATION ${licences} COMPONENT tarball EXCLUDE_FROM_ALL OPTIONAL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/Components.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME unspool-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The unspool maintainers" CACHE STRING "The .deb's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "text generation from Hugging Face checkpoints, on a GPU or the CPU")
set(CPACK_PACKAGE_DESCRIPTION "The unspool command, its completion server, and the C and C++ library with its headers.
A GPU needs only NVIDIA's driver.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
