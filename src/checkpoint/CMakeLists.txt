unspool_library(checkpoint PUBLIC unspool_base)
add_subdirectory(hub)
