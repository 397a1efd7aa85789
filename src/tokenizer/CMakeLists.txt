unspool_library(tokenizer PUBLIC unspool_base
  PRIVATE OpenSSL::Crypto PkgConfig::pcre2 PkgConfig::sentencepiece PkgConfig::utf8proc)
