unspool_test(text SOURCES tokenizer_test.cpp LINK unspool_text Threads::Threads)
