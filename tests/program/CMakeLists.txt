unspool_test(program SOURCES program_test.cpp weight_test.cpp LINK unspool_test_support)
