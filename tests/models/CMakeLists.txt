unspool_test(models SOURCES model_test.cpp newer_families_test.cpp tiny_checkpoints_test.cpp
  LINK unspool_test_support unspool_backend_cpu)
