unspool_test(backend SOURCES limits_test.cpp quantisation_test.cpp reference_test.cpp sampler_test.cpp
  LINK unspool_test_conformance)
unspool_add_test_folders()
