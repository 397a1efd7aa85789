unspool_library(program PUBLIC unspool_base)
