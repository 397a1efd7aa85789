unspool_test(base SOURCES base_test.cpp LINK unspool_base)
