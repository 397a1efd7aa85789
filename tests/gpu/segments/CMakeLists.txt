unspool_primitive_test(segments PARTS top_k segmented_sort SOURCES segments_test.cpp)
