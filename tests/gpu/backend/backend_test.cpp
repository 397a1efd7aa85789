#include "gpu/backend/kernel_fixture.h"
#include "support/conformance.h"

namespace unspool::test {
namespace {

std::unique_ptr<Backend> make_cuda(const Program& program, const BackendOptions& options) {
  return cuda::make_backend(program, options, 0);
}

ConformanceCase small_case(const std::string& name, const TinyModel& model) {
  ConformanceCase made{.name = name, .make_backend = make_cuda, .model = model};
  // Activations are rounded to 8 or 11 bits a dozen times, and the logits' deviation is about 2.
  made.tolerance = model.dtype == DType::kBF16 ? 0.3F : 0.04F;
  made.skip_reason = [] {
    const auto reason = cuda::obstacle(0);
    return reason ? "needs a GPU: " + *reason : "";
  };
  if (kOnHarness) {
    made.prompt_tokens = 21;
    made.generated_tokens = 3;
    made.sequences = 3;
    made.chunk_sizes = {7, 16};
  }
  return made;
}

std::vector<ConformanceCase> cases() {
  std::vector<ConformanceCase> all = {
      small_case("llama", {.family = "llama", .dtype = DType::kBF16}),
      small_case("qwen2", {.family = "qwen2", .layers = 1, .kv_heads = 1, .heads = 18, .dtype = DType::kF16}),
      small_case("gpt2", {.family = "gpt2", .layers = 1, .heads = 1, .head_size = 136}),
      small_case("codegen", {.family = "codegen", .layers = 1, .heads = 4, .head_size = 24, .dtype = DType::kF16})};
  if (kOnHarness) return all;

  // Long enough for several splits, with enough sequences for each kernel of the matrix product.
  for (const int head_size : {64, 80, 128, 256}) {
    ConformanceCase made =
        small_case("long_" + std::to_string(head_size), {.family = "qwen2",
                                                         .hidden = 200,
                                                         .head_size = head_size,
                                                         .ffn = 333,
                                                         .vocabulary = 3153,
                                                         .dtype = head_size == 128 ? DType::kBF16 : DType::kF16});
    made.prompt_tokens = 510;
    made.sequences = 3;
    made.chunk_sizes = {1, 15, 64, 100, 257};
    all.push_back(made);
  }
  all.push_back(small_case("crowd", {.family = "llama", .dtype = DType::kF16}));
  all.back().sequences = 50;
  return all;
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::test
