unspool_library(backend_cpu PUBLIC unspool_backend PRIVATE PkgConfig::highway Threads::Threads)
