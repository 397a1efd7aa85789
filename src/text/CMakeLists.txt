unspool_library(text PUBLIC unspool_base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
