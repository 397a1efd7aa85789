# CPack reads this once for each kind of package. The components go into one tree, in this order.
set(components cli engine gpu)
if(CPACK_GENERATOR STREQUAL "DEB")
  list(APPEND components deb)
else()
  list(APPEND components tarball)
endif()

list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
set(CPACK_INSTALL_CMAKE_PROJECTS "")
foreach(component ${components})
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "${build_folder}" unspool ${component} /)
endforeach()
