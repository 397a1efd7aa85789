unspool_test(quantised SOURCES config_test.cpp matrix_test.cpp LINK unspool_models)
