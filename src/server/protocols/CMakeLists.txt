unspool_library(protocols PUBLIC unspool PRIVATE unspool_base unspool_prompt OpenSSL::Crypto)
