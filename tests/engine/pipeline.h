#pragma once

#include <gtest/gtest.h>

#include <latch>
#include <string>

#include "engine/fake_gpu.h"
#include "engine/requests.h"

namespace unspool::testing {

inline Request greedy(int prompt_tokens, int max_tokens, int seed = 1) {
  return {.prompt = some_ids(prompt_tokens, seed), .max_tokens = max_tokens, .ignore_eos = true};
}

template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// Holds the engine's thread inside one step until it is opened.
class Gate {
 public:
  explicit Gate(int gated_step) {
    fake_gpu().on_collect = [this, gated_step](int step, std::vector<Choice>& /*choices*/) {
      if (step != gated_step) return;
      reached_.count_down();
      opened_.wait();
    };
  }
  void wait_until_reached() const { reached_.wait(); }
  void open() { opened_.count_down(); }

 private:
  std::latch reached_{1};
  std::latch opened_{1};
};

class Pipeline : public ::testing::Test {
 protected:
  void SetUp() override { fake_gpu() = {}; }
  void TearDown() override { fake_gpu() = {}; }

  /// Without drafts, so that each step gives a sequence one token.
  static Engine on_gpu(EngineOptions options = {}) {
    options.speculate = false;
    options.device = "cuda";
    options.threads = 1;
    return Engine(kTinyLlama, options);
  }

  static std::vector<Completion> on_cpu(const Request& request) {
    return Engine(kTinyLlama, {.device = "cpu", .threads = 1, .speculate = false}).generate(request).choices;
  }
};

}  // namespace unspool::testing
