unspool_library(hub PUBLIC unspool_base PRIVATE CURL::libcurl OpenSSL::Crypto)
