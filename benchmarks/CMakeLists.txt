add_executable(tokenize_benchmark tokenize.cpp)
unspool_source_settings(tokenize_benchmark)
target_link_libraries(tokenize_benchmark PRIVATE unspool_tokenizer)

add_executable(draft_cost_benchmark draft_cost.cpp)
unspool_source_settings(draft_cost_benchmark)
target_link_libraries(draft_cost_benchmark PRIVATE unspool::unspool)

# CUB takes minutes to compile, so this is built only when it is named.
if(UNSPOOL_HAS_CUDA)
  file(GLOB groups CONFIGURE_DEPENDS primitives/*.cu primitives/*.cpp)
  add_executable(primitives_benchmark EXCLUDE_FROM_ALL ${groups})
  target_link_libraries(primitives_benchmark PRIVATE unspool::gpu CUDA::cublas)
endif()
