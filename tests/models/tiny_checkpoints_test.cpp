#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/arithmetic.h"
#include "base/json.h"
#include "checkpoint/quantised/quantisation_config.h"
#include "checkpoint/weight_files.h"
#include "models/model.h"
#include "support/driver.h"
#include "unspool/error.h"

namespace unspool::test {
namespace {

namespace fs = std::filesystem;

constexpr double kTolerance = 1e-4;

std::vector<std::string> checkpoints() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator("tests/data/tiny")) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> gguf_files() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator("tests/data/gguf")) {
    if (entry.path().extension() == ".gguf") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class TinyCheckpoint : public testing::TestWithParam<std::string> {
 protected:
  static void expect_stored_result(decltype(reference::make_backend)* make_backend, double tolerance = kTolerance) {
    const fs::path folder = fs::path("tests/data/tiny") / GetParam();
    expect_result(folder, read_json_file(folder / "expected.json"), make_backend, tolerance);
  }

  /// Scores the prompt, and chooses greedily after each token that transformers chose.
  static void expect_result(const fs::path& model, const Json& expected,
                            decltype(reference::make_backend)* make_backend, double tolerance = kTolerance) {
    Script script{.tokens = expected.at("prompt").get<std::vector<TokenId>>()};
    script.prompt_length = static_cast<int>(script.tokens.size());
    for (const Json& token : expected.at("token_ids")) script.tokens.push_back(token.get<TokenId>());
    const int length = static_cast<int>(script.tokens.size());
    for (int next = 1; next < length; ++next) {
      script.picks.push_back({.offset = next - 1});
      if (next < script.prompt_length) script.picks.back().forced = script.tokens[next];
    }

    script.source = expected.value("source", std::vector<TokenId>{});
    const int context = std::max(length, static_cast<int>(script.source.size()));

    const auto backend = make_backend(load_model(model).program, {.context = context});
    const int pages = ceil_div(context, backend->capacity().page_tokens);
    script.pages = script.window_pages = page_range(0, pages);
    script.is_long = backend->capacity().short_context > 0 && script.prompt_length > backend->capacity().short_context;
    if (!script.source.empty()) script.source_pages = page_range(pages, pages);
    const std::vector<Choice> choices = run_alone(*backend, script);
    for (int next = 1; next < length; ++next) {
      const Json& logprob = next < script.prompt_length ? expected.at("prompt_logprobs").at(next)
                                                        : expected.at("logprobs").at(next - script.prompt_length);
      EXPECT_EQ(choices.at(next - 1).token, script.tokens[next]) << "position " << next;
      EXPECT_NEAR(choices.at(next - 1).logprob, logprob.get<double>(), tolerance) << "position " << next;
    }
  }
};

TEST_P(TinyCheckpoint, ReferenceMatchesTransformers) { expect_stored_result(reference::make_backend); }
TEST_P(TinyCheckpoint, CpuMatchesTransformers) {
  // Its experts are in MXFP4, so their inputs are rounded to bytes.
  expect_stored_result(
      [](const Program& program, const BackendOptions& options) { return cpu::make_backend(program, options); },
      GetParam() == "gpt_oss" ? 0.15 : kTolerance);
}

/// Refuses the request after so many.
class FailingTensors final : public TensorSource {
 public:
  FailingTensors(const TensorSource& source, int served) : source_(source), left_(served) {}

  bool contains(const std::string& name) const override { return source_.contains(name); }
  bool is_packed(const std::string& name) const override { return source_.is_packed(name); }
  Weight get(const TensorRequest& request) const override { return next().get(request); }
  std::vector<Weight> get_stack(const TensorRequest& request) const override { return next().get_stack(request); }

 private:
  const TensorSource& next() const {
    if (left_-- == 0) throw InputError("missing");
    return source_;
  }

  const TensorSource& source_;
  mutable int left_;
};

// Where an initialiser throws, g++ 12 destroys twice what an earlier one made in braces without a type. ASan sees that.
TEST_P(TinyCheckpoint, AnyTensorMayBeMissing) {
  const fs::path folder = fs::path("tests/data/tiny") / GetParam();
  const Config config = read_model_config(folder / "config.json");
  const WeightFiles files(folder, read_quantisation_config(config));
  for (int served = 0;; ++served) {
    try {
      build_program(config, FailingTensors(files, served));
      EXPECT_GT(served, 5);
      return;
    } catch (const InputError& error) {
      ASSERT_STREQ(error.what(), "missing");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Stored, TinyCheckpoint, testing::ValuesIn(checkpoints()));

class TinyGguf : public TinyCheckpoint {};

TEST_P(TinyGguf, ReferenceMatchesTransformersOnTheOriginal) {
  const std::string stem = "tests/data/gguf/" + GetParam();
  expect_result(stem + ".gguf", read_json_file(stem + ".json"), reference::make_backend);
}

INSTANTIATE_TEST_SUITE_P(Converted, TinyGguf, testing::ValuesIn(gguf_files()));

}  // namespace
}  // namespace unspool::test
