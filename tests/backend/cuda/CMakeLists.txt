# Each test of the CUDA back end is built twice: for the host harness, and for a real GPU, without which it skips.
get_property(backend GLOBAL PROPERTY UNSPOOL_CUDA_BACKEND_SOURCES)
unspool_harness_library(unspool_backend_harness ${backend})
target_link_libraries(unspool_backend_harness PUBLIC unspool_harness_sampling unspool_backend)

set(tests attention_test.cpp backend_test.cpp decoders_test.cpp fp8_linear_test.cpp host_experts_test.cpp
  limits_test.cpp linear_test.cpp pass_builder_test.cpp sampler_test.cpp)
unspool_test(cuda_on_harness SOURCES ${tests}
  LINK unspool_backend_harness unspool_backend_cpu unspool_test_conformance unspool_test_support)
target_compile_definitions(cuda_on_harness_test PRIVATE UNSPOOL_ON_HARNESS)
# The longest test of all starts first, so that the others run beside it.
set_property(TEST cuda_on_harness PROPERTY COST 1000)
unspool_omit_when_sanitized(cuda_on_harness ${repeated_conformance} *.EveryKernelFitsItsSharedMemory)

unspool_test(cards_on_harness SOURCES cards_test.cpp LINK unspool_backend_harness unspool_test_support)

unspool_test(same_bits_on_harness LINK unspool_test_same_bits unspool_engine unspool_backend_harness)
set_property(TEST same_bits_on_harness APPEND PROPERTY
  ENVIRONMENT UNSPOOL_TEST_DEVICE=cuda GTEST_FILTER=*/llama:*WithBeams*/t5-*OnAnyNumberOfThreads*)
unspool_omit_when_sanitized(same_bits_on_harness *.AtEveryChunkSize/* *.OneRequestAtATime/*)

unspool_test(pooling_on_harness LINK unspool_test_pooling unspool_engine unspool_backend_harness)
set_property(TEST pooling_on_harness APPEND PROPERTY ENVIRONMENT UNSPOOL_TEST_DEVICE=cuda GTEST_FILTER=-Large/*)

unspool_test(placement_on_harness LINK unspool_test_placement unspool_engine unspool_backend_harness)

if(UNSPOOL_HAS_CUDA)
  add_test(NAME pooling_on_cuda COMMAND pooling_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST pooling_on_cuda PROPERTY ENVIRONMENT UNSPOOL_TEST_DEVICE=cuda GTEST_FILTER=*/Pooling*)
  add_test(NAME same_bits_on_cuda COMMAND same_bits_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST same_bits_on_cuda PROPERTY ENVIRONMENT UNSPOOL_TEST_DEVICE=cuda GTEST_FILTER=-*OnAnyNumberOfThreads*)
  add_test(NAME same_bits_placed COMMAND same_bits_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST same_bits_placed PROPERTY ENVIRONMENT
    UNSPOOL_TEST_DEVICE=cuda:0,cuda:0 UNSPOOL_TEST_CPU_EXPERTS=on GTEST_FILTER=-*/t5*:*/bart*:*/marian*)
  unspool_test(cuda SOURCES ${tests} LINK unspool_backend_cuda unspool_backend_cpu unspool_test_conformance)
  unspool_test(placement_on_cuda LINK unspool_test_placement unspool)
endif()
