// A GPU that fetches experts from the CPU's layout must get the weights that it would have packed itself.

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <iterator>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "backend/cuda/tiers.h"
#include "program/parts.h"

namespace unspool::test {
namespace {

using quant::FormatId;
using quant::WeightFormat;

struct Experts {
  std::optional<WeightFormat> format;
  DType type = DType::kBF16;
  /// Two chunks of the CPU's depth, the second of which ends inside a group.
  int hidden = 650;
  int inner = 21;
  float size = 1;
  int count = 3;
};

Program program_of(const Experts& wanted) {
  Sketch sketch({.hidden = wanted.hidden, .vocabulary = 9, .dtype = DType::kF16});
  std::uint64_t seed = 0;
  const auto stored = [&](int outputs, int inputs) {
    const Weight::Layout layout{"expert", wanted.type, outputs, inputs};
    const float spread = wanted.size * std::sqrt(3.F / static_cast<float>(inputs));
    return Projection{wanted.format
                          ? Weight::random(layout, {++seed, 0, spread}, *wanted.format)
                          : Weight::from_values(layout, Weight::random(layout, {++seed, 0, spread}).to_floats()),
                      sketch.vector(outputs, 0, 0.5F)};
  };
  const ValueId x = sketch.tokens();
  op::Experts experts{x, sketch.project(x, wanted.count), {.experts = wanted.count, .chosen = 2}};
  for (int i = 0; i < wanted.count; ++i) {
    experts.experts.push_back({stored(wanted.inner, wanted.hidden), stored(wanted.inner, wanted.hidden),
                               stored(wanted.hidden, wanted.inner)});
  }
  return sketch.end(sketch.logits(sketch.add(x, sketch.experts(experts))));
}

class FetchedExperts : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string reason = skip_reason(Tier::kMma, DType::kF16); !reason.empty()) GTEST_SKIP() << reason;
    setenv("UNSPOOL_CPU_TIER", GetParam().c_str(), 1);
  }
  void TearDown() override { unsetenv("UNSPOOL_CPU_TIER"); }

  static Choices prefill_on(const Program& program) {
    const BackendOptions options{.context = 16, .threads = 1, .tier = Tier::kMma};
    const auto backend = cuda::make_backend(
        program, options, 0, has_host_experts(program) ? cpu::make_host_experts(program, options) : nullptr);
    Choices choices;
    // One token leaves experts unfetched. With many, a part of the second stack is copied ahead.
    for (const int count : {1, 16}) {
      Span span{.tokens = random_tokens(count, 9, count), .pages = {0}};
      for (int offset = 0; offset < count; ++offset) span.picks.push_back({.offset = offset});
      backend->submit({.spans = {span}});
      std::ranges::copy(backend->collect(), std::back_inserter(choices));
    }
    return choices;
  }

  static testing::AssertionResult gives_the_same_bits(const Experts& experts) {
    const Program program = program_of(experts);
    return same_bits(prefill_on(with_host_experts(program, 1)), prefill_on(program));
  }
};

TEST_P(FetchedExperts, InEachFormat) {
  const int step = kOnHarness && GetParam() != cpu::supported_kernels().front().tier ? 7 : 1;
  for (int id = 0; id < quant::kFormatCount; id += step) {
    EXPECT_TRUE(gives_the_same_bits({WeightFormat{static_cast<FormatId>(id), 256}})) << "format " << id;
  }
}

TEST_P(FetchedExperts, WithEachSizeOfBlock) {
  for (const int block_columns : {64, 1024, WeightFormat::kWholeRow}) {
    EXPECT_TRUE(
        gives_the_same_bits({.format = WeightFormat{FormatId::kW4Zero, block_columns}, .hidden = 1100, .inner = 70}))
        << block_columns;
  }
}

TEST_P(FetchedExperts, AsEachTypeOfFloat) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    EXPECT_TRUE(gives_the_same_bits({.type = type, .hidden = 139})) << name_of(type);
  }
}

TEST_P(FetchedExperts, PartlyFromACopyOnTheDevice) {
  EXPECT_TRUE(
      gives_the_same_bits({.format = WeightFormat{FormatId::kQ4K, 256}, .hidden = 64, .inner = 64, .count = 13}));
}

TEST_P(FetchedExperts, AWeightTooLargeForTheDeviceIsRefusedAtLoad) {
  const Program program = with_host_experts(program_of({.hidden = 64, .size = 1e7F}), 1);
  const BackendOptions options{.context = 16, .threads = 1, .tier = Tier::kMma};
  EXPECT_THAT([&] { cuda::make_backend(program, options, 0, cpu::make_host_experts(program, options)); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("too large for f16")));
}

std::vector<std::string> cpu_tiers() {
  std::vector<std::string> tiers;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) tiers.emplace_back(kernels.tier);
  return tiers;
}

INSTANTIATE_TEST_SUITE_P(Cuda, FetchedExperts, testing::ValuesIn(cpu_tiers()),
                         [](const auto& tier) { return tier.param; });

}  // namespace
}  // namespace unspool::test
