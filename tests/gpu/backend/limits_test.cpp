// The edges of the CUDA back end: long sequences, wide and odd models, small cards, and what it must refuse.

#include <cstdlib>

#include "backend/reference/reference_backend.h"
#include "gpu/backend/kernel_fixture.h"
#include "support/driver.h"
#include "support/tiny_program.h"
#include "unspool/error.h"

#ifdef UNSPOOL_ON_HARNESS
#include "gpu/harness/card.h"
#endif

namespace unspool::test {
namespace {

using Limits = KernelTest;

/// Scores the prompt's last token and every generated one.
std::vector<Choice> score(Backend& backend, int prompt, int length, Chunking chunking = {}) {
  Script script{random_tokens(length, 100, 1), prompt, {}, page_range(0, backend.capacity().pages)};
  for (int position = prompt - 1; position < length; ++position)
    script.picks.push_back({.offset = position, .forced = 5});
  return run_alone(backend, script, chunking);
}

std::vector<Choice> expect_agreement(const Program& program, int prompt, int length) {
  const BackendOptions options{.dtype = DType::kF16, .context = length};
  const auto expected = score(*reference::make_backend(program, options), prompt, length);
  auto actual = score(*cuda::make_backend(program, options, 0), prompt, length);
  EXPECT_EQ(actual.size(), length - prompt + 1);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(actual[i].finite);
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 0.03) << "pick " << i;
  }
  return actual;
}

std::string refusal(const Program& program, const BackendOptions& options) {
  try {
    cuda::make_backend(program, options, 0);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

bool mentions(const std::string& message, const char* part) { return message.find(part) != std::string::npos; }

TEST_F(Limits, MergesTheSplitsOfALongSequence) {
  const int length = kOnHarness ? 515 : 2600;
  const Program program = tiny_program({.layers = 1, .kv_heads = 1, .heads = 2, .context = length});
  expect_agreement(program, length - 5, length);
}

TEST_F(Limits, NormalisesRowsWiderThanItsRegisters) {
  expect_agreement(tiny_program({.layers = 1, .hidden = 4203, .kv_heads = 1, .heads = 1, .ffn = 8}), 2, 3);
}

TEST_F(Limits, KeepsScoresFiniteBeyondTheRangeOfF16) {
  // Every query and key is all 30s, so each dot product is 115,200.
  constexpr int kSize = 128;
  const auto filled = [](int rows, int columns, float value) {
    return Weight::from_values({"weight", DType::kF16, rows, columns},
                               std::vector<float>(std::size_t{1} * rows * columns, value));
  };
  Program program = tiny_program({.family = "qwen2", .layers = 1, .kv_heads = 1, .heads = 1, .head_size = kSize});
  int changed = 0;
  for (Operation& operation : program.operations) {
    const auto* rotary = std::get_if<op::Rotary>(&operation);
    if (rotary == nullptr) continue;
    auto& projection = std::get<op::Linear>(program.operations[rotary->input]);
    projection.weight = filled(kSize, static_cast<int>(projection.weight.columns()), 0);
    projection.bias = filled(kSize, 1, 30);
    ++changed;
  }
  ASSERT_EQ(changed, 2);
  expect_agreement(program, 3, 6);
}

TEST_F(Limits, RefusesWhatItCannotRunByName) {
  const Program program = tiny_program({});
  EXPECT_PRED2(mentions, refusal(program, {.dtype = DType::kF32, .context = 16}), "not f32");
  EXPECT_PRED2(mentions, refusal(program, {.context = 16, .memory = 1000}), "1 kB");
  EXPECT_PRED2(mentions, refusal(tiny_program({.head_size = 12}), {.context = 16}), "not 12");
  EXPECT_PRED2(mentions, refusal(tiny_program({.head_size = 264}), {.context = 16}), "not 264");
  EXPECT_PRED2(mentions, cuda::obstacle(99).value_or(""), "no GPU 99");

  Program large = program;
  Weight& table = std::get<op::Embed>(large.operations.front()).table;
  table = Weight::from_values({"huge_table", DType::kF32, table.rows(), table.columns()},
                              std::vector<float>(table.rows() * table.columns(), 70000));
  EXPECT_PRED2(mentions, refusal(large, {.dtype = DType::kF16, .context = 16}), "huge_table has a value too large");
  EXPECT_EQ(cuda::make_backend(large, {.context = 16}, 0)->info().dtype, DType::kBF16);
}

#ifdef UNSPOOL_ON_HARNESS

class SmallCard : public KernelTest {
 protected:
  void TearDown() override { harness::card = {}; }
};

TEST_F(SmallCard, GivesTheSameBitsWithAConsumerCardsSharedMemory) {
  for (const int head_size : {128, 256}) {
    const Program program =
        tiny_program({.layers = 1, .kv_heads = 1, .heads = 1, .head_size = head_size, .context = 150});
    harness::card = {};
    const std::vector<Choice> large = expect_agreement(program, 148, 150);
    harness::card = {.capability = 86, .multiprocessors = 2, .shared_bytes = 99 << 10};
    EXPECT_EQ(expect_agreement(program, 148, 150), large);
  }
}

TEST_F(SmallCard, SaysWhyItCannotBeUsed) {
  harness::card.free_bytes = 1000;
  EXPECT_PRED2(mentions, refusal(tiny_program({}), {.context = 16}), "cuda:0");
  harness::card.capability = 61;
  EXPECT_PRED2(mentions, cuda::obstacle(0).value_or(""), "capability 6.1");
}

#else

TEST_F(Limits, OverlapOfKernelsChangesNoBit) {
  const Program program = tiny_program({.family = "qwen2",
                                        .layers = 4,
                                        .hidden = 896,
                                        .heads = 14,
                                        .head_size = 64,
                                        .ffn = 2000,
                                        .context = 700,
                                        .dtype = DType::kBF16});
  const auto overlapped = cuda::make_backend(program, {.context = 700}, 0);
  setenv("UNSPOOL_NO_OVERLAP", "1", 1);
  const auto in_order = cuda::make_backend(program, {.context = 700}, 0);
  unsetenv("UNSPOOL_NO_OVERLAP");
  const std::vector<Choice> expected = score(*in_order, 100, 700);
  EXPECT_EQ(score(*overlapped, 100, 700), expected);
  // Replayed at once, these tokens have more splits than one pass holds.
  EXPECT_EQ(score(*overlapped, 100, 700, {.generated = 600}), expected);
}

#endif

}  // namespace
}  // namespace unspool::test
