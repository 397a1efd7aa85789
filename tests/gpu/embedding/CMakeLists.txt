unspool_primitive_test(embedding PARTS embedding sort scan SOURCES embedding_test.cpp)
