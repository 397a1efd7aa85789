unspool_library(decoding PUBLIC unspool_request PRIVATE xgrammar Threads::Threads)
