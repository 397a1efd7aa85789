unspool_primitive_test(sort PARTS sort SOURCES radix_sort_test.cpp merge_sort_test.cu huge_sort_test.cu)
