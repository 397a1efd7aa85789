unspool_test(request SOURCES request_test.cpp LINK unspool_request unspool_checkpoint)
