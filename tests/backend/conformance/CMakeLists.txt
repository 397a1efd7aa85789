# An object library, because a linker would leave the tests in a static one out.
add_library(unspool_test_conformance OBJECT
  attention.cpp beams.cpp cache_groups.cpp conformance.cpp experts.cpp formats.cpp naive_search.cpp plain_stages.cpp
  rig.cpp router_margins.cpp rules.cpp sampling.cpp sketch.cpp)
unspool_test_settings(unspool_test_conformance)
target_link_libraries(unspool_test_conformance PUBLIC unspool_test_support GTest::gtest)
