unspool_test(backend SOURCES limits_test.cpp quantisation_test.cpp reference_test.cpp selection_test.cpp
  LINK unspool_test_conformance)
