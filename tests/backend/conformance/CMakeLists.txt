# An object library, because a linker would leave the tests in a static one out.
add_library(unspool_test_conformance OBJECT
  attention.cpp beams.cpp conformance.cpp naive_search.cpp rig.cpp rules.cpp sampling.cpp)
unspool_test_settings(unspool_test_conformance)
target_link_libraries(unspool_test_conformance PUBLIC unspool_test_support GTest::gtest)
