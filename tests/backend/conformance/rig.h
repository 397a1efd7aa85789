#pragma once

#include <memory>
#include <vector>

#include "backend/conformance/conformance.h"
#include "support/driver.h"

namespace unspool::test {

using Choices = std::vector<Choice>;

/// Passes if there are choices, and all are finite and equal.
testing::AssertionResult same_bits(const Choices& actual, const Choices& expected);

/// A case's back end, and scripts for it that never hold the last token.
class Rig {
 public:
  /// `poisoned` makes the last token's embedding NaN.
  explicit Rig(const ConformanceCase& test_case, bool poisoned = false);

  Backend& backend() const { return *backend_; }
  int sequences() const { return options_.max_batch; }
  int choosable_tokens() const { return options_.choosable_tokens; }
  TokenId last_token() const { return case_.model.vocabulary - 1; }

  /// The pages of sequence number `index`, in any back end. Those of the sources follow.
  std::vector<int> pages(int index, const Backend& backend) const;
  /// How many pages all the scripts take.
  int page_count() const;

  /// Script 0 has the longest prompt, and each later one a shorter, down to one token. The last has the longest source.
  /// Picks are forced, greedy and sampled in turn, on some tokens of the prompt and on all that follow.
  Script script(int index) const;
  std::vector<Script> all_scripts() const;
  static SamplingParams sampling(int index, int position);

  /// Fills every page with keys and values of NaN, where the model is poisoned.
  void dirty_pages() const;

  void expect_agreement_with_reference() const;
  void expect_same_bits_alone_and_batched() const;

 private:
  std::unique_ptr<Backend> make_reference() const;
  void place(Script& script, int index, const Backend& backend) const;

  ConformanceCase case_;
  BackendOptions options_;
  Program program_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace unspool::test
