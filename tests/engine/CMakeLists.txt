# Compiled once, and linked against each thing that can stand for a GPU. UNSPOOL_TEST_DEVICE names the device.
add_library(unspool_test_same_bits OBJECT same_bits_test.cpp)
unspool_test_settings(unspool_test_same_bits)
target_link_libraries(unspool_test_same_bits PUBLIC unspool_engine GTest::gtest)

unspool_test(same_bits LINK unspool_test_same_bits unspool)

add_library(unspool_test_pooling OBJECT pooling_test.cpp)
unspool_test_settings(unspool_test_pooling)
target_link_libraries(unspool_test_pooling PUBLIC unspool_engine GTest::gtest)

add_library(unspool_test_placement OBJECT placement_test.cpp)
unspool_test_settings(unspool_test_placement)
target_link_libraries(unspool_test_placement PUBLIC unspool_engine GTest::gmock)

unspool_test(pooling SOURCES pooler_test.cpp LINK unspool_test_pooling unspool)
set_property(TEST pooling APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-Large/*)

unspool_test(engine
  SOURCES cache_groups_test.cpp channel_test.cpp constraint_test.cpp draft_runner_test.cpp engine_test.cpp
    options_test.cpp reply_cache_test.cpp self_test_test.cpp serving_test.cpp speculation_test.cpp fake_gpu.cpp
  LINK unspool_test_same_bits)
set_property(TEST engine APPEND PROPERTY ENVIRONMENT UNSPOOL_TEST_DEVICE=cuda GTEST_FILTER=-*OnAnyNumberOfThreads*)
unspool_omit_when_sanitized(engine SelfTestOnGpu.FindsWrong* SelfTestOnGpu.FindsOneBit* SelfTestOnGpu.FindsASampler*)

add_executable(example_stream ${PROJECT_SOURCE_DIR}/examples/stream.cpp)
target_link_libraries(example_stream PRIVATE unspool::unspool)
unspool_source_settings(example_stream)
