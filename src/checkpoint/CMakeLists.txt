unspool_library(checkpoint PUBLIC unspool_base PRIVATE PkgConfig::zip)
add_subdirectory(hub)
