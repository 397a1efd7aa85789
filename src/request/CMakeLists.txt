unspool_library(request PUBLIC unspool_backend unspool_prompt PRIVATE PkgConfig::utf8proc)
