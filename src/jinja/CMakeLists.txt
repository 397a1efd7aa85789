unspool_library(jinja PUBLIC unspool_base PRIVATE PkgConfig::utf8proc)
