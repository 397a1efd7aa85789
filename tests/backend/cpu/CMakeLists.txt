unspool_test(cpu SOURCES backend_test.cpp integer_test.cpp parts_test.cpp LINK unspool_backend_cpu unspool_test_conformance)
