unspool_library(checkpoint PUBLIC unspool_base PRIVATE PkgConfig::pcre2 PkgConfig::zip)
add_subdirectory(hub)
