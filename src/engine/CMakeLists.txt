# The CUDA back end is linked last, so that tests can put its build for the host harness in its place.
unspool_library(engine
  PUBLIC unspool_models unspool_hub unspool_decoding unspool_scheduler
         unspool_backend_reference unspool_backend_cpu Threads::Threads)

set_source_files_properties(engine.cpp PROPERTIES COMPILE_DEFINITIONS UNSPOOL_VERSION="${PROJECT_VERSION}")

add_library(unspool INTERFACE)
add_library(unspool::unspool ALIAS unspool)
target_compile_features(unspool INTERFACE cxx_std_20)
target_link_libraries(unspool INTERFACE unspool_engine unspool_backend_cuda)
