# The components of `cmake --install`: gpu (src/gpu), engine (src/library) and cli (src/cli).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# A wheel has a layout of its own, and a project that holds this one links it statically.
set(UNSPOOL_INSTALL OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD AND NOT UNSPOOL_SANITIZE AND NOT UNSPOOL_SANITIZE_THREADS)
  set(UNSPOOL_INSTALL ON)
endif()

write_basic_package_version_file(unspoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

# Installs the export set of the same name, with what find_package needs, so that each component works alone.
function(unspool_install_package component)
  set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/unspool)
  install(EXPORT unspool_${component} NAMESPACE unspool:: FILE ${component}Targets.cmake DESTINATION ${folder}
    COMPONENT ${component})
  install(FILES ${PROJECT_SOURCE_DIR}/cmake/unspoolConfig.cmake ${PROJECT_BINARY_DIR}/unspoolConfigVersion.cmake
    DESTINATION ${folder} COMPONENT ${component})
endfunction()
