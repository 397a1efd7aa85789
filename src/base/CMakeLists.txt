unspool_library(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE PkgConfig::utf8proc)
