add_executable(tokenize_benchmark tokenize.cpp)
unspool_source_settings(tokenize_benchmark)
target_link_libraries(tokenize_benchmark PRIVATE unspool_tokenizer)

foreach(name chat_prompt draft_cost expert_spread)
  add_executable(${name}_benchmark ${name}.cpp)
  unspool_source_settings(${name}_benchmark)
  target_link_libraries(${name}_benchmark PRIVATE unspool::unspool)
endforeach()

# CUB takes minutes to compile, so this is built only when it is named.
if(UNSPOOL_HAS_CUDA)
  file(GLOB groups CONFIGURE_DEPENDS primitives/*.cu primitives/*.cpp)
  add_executable(primitives_benchmark EXCLUDE_FROM_ALL ${groups})
  target_link_libraries(primitives_benchmark PRIVATE unspool::gpu CUDA::cublas)
endif()
