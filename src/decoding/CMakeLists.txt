unspool_library(decoding PUBLIC unspool_backend PRIVATE PkgConfig::utf8proc)
