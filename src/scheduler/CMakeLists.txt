unspool_library(scheduler PUBLIC unspool_base)
