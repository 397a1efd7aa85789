unspool_library(backend_cpu PUBLIC unspool_backend PRIVATE PkgConfig::highway Threads::Threads)

# It includes itself once for each instruction set.
set_source_files_properties(kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
