unspool_test(backend SOURCES limits_test.cpp quantisation_test.cpp reference_test.cpp sampler_test.cpp
  LINK unspool_test_conformance)
# The tests on shuffled pages and those of forks and wide searches touch the same memory.
set(repeated_conformance
  *.SameBitsAloneAndBatched/* *.SameBitsWhenGeneratedTokensAreReplayed/* *.BeamsKeepTheirParentsCache/*
  *.BeamsOverThreePages* *Features.DrawsFollow*)
# The other back ends' tests run the reference on the same models.
unspool_omit_when_sanitized(backend ${repeated_conformance} Reference/Features.*)
unspool_test(pipeline SOURCES pipeline_test.cpp LINK unspool_backend_cpu unspool_test_conformance)
# These bring nothing new to a pipeline.
set_property(TEST pipeline APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-*Features.DrawsFollow*:*Stored*:*EveryVocabularySize*)
unspool_add_test_folders()
