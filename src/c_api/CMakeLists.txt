# What include/unspool/c_api.h declares. The primitives are in gpu.
unspool_library(c_api PUBLIC unspool_base PRIVATE unspool)
add_subdirectory(gpu)
