#include "backend/conformance/conformance.h"
#include "backend/reference/reference_backend.h"

namespace unspool::test {
namespace {

std::vector<ConformanceCase> cases() {
  std::vector<ConformanceCase> cases;
  for (const char* family : {"gpt2", "llama", "qwen2", "codegen", "t5", "bart"}) {
    cases.push_back({.name = family,
                     .make_backend = reference::make_backend,
                     .model = {.family = family, .heads = 4},
                     .tolerance = 0,
                     .chunk_sizes = {1, 7, 16}});
  }
  for (const char* family : {"qwen3_next", "gemma4", "deepseek_v3"}) {
    cases.push_back(cases.front());
    cases.back().name = family;
    cases.back().model = {.family = family, .hidden = 24, .heads = 2, .ffn = 12};
  }
  cases.push_back(cases.front());
  cases.back().name += "_int4";
  cases.back().options.quantisation = Quantisation::kInt4;
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Reference, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Reference, Features,
                         testing::Values(ConformanceCase{
                             .name = "f32", .make_backend = reference::make_backend, .tolerance = 0}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::test
