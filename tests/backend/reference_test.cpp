#include "backend/reference/reference_backend.h"
#include "support/conformance.h"

namespace unspool::test {
namespace {

std::vector<ConformanceCase> cases() {
  std::vector<ConformanceCase> cases;
  cases.reserve(kFamilies.size());
  for (const char* family : kFamilies) {
    cases.push_back({.name = family,
                     .make_backend = reference::make_backend,
                     .model = {.family = family, .heads = 4},
                     .tolerance = 0,
                     .chunk_sizes = {1, 7, 16}});
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Reference, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::test
