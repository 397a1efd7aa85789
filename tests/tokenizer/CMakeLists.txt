unspool_test(tokenizer SOURCES tokenizer_test.cpp LINK unspool_tokenizer Threads::Threads)

add_executable(codec_probe codec_probe.cpp)
unspool_test_settings(codec_probe)
target_link_libraries(codec_probe PRIVATE unspool_tokenizer)
