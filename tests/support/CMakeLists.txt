add_library(unspool_test_support STATIC beam_driver.cpp bigram_model.cpp driver.cpp tiny_program.cpp)
unspool_test_settings(unspool_test_support)
target_include_directories(unspool_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(unspool_test_support PUBLIC unspool_models unspool_backend_reference)

# An object library, because a linker would leave the tests in a static one out.
add_library(unspool_test_conformance OBJECT
  attention_conformance.cpp beam_conformance.cpp conformance.cpp naive_search.cpp rig.cpp rules_conformance.cpp
  sampling_conformance.cpp)
unspool_test_settings(unspool_test_conformance)
target_link_libraries(unspool_test_conformance PUBLIC unspool_test_support GTest::gtest)
