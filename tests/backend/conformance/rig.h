#pragma once

#include <functional>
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
  const Program& program() const { return program_; }
  int sequences() const { return options_.max_batch; }
  int choosable_tokens() const { return options_.choosable_tokens; }
  TokenId last_token() const { return case_.model.vocabulary - 1; }

  /// The pages of sequence number `index`, in any back end. Those of the sources follow.
  std::vector<int> pages(int index, const Backend& backend) const;
  /// Gives a script the pages, window pages and state of sequence number `index`. Its source stays.
  void move(Script& script, int index) const;
  /// How many pages all the scripts take.
  int page_count() const;

  /// Script 0 has the longest prompt, and each later one a shorter, down to one token. The last has the longest source.
  /// Picks are forced, greedy and sampled in turn, on some tokens of the prompt and on all that follow.
  Script script(int index) const;
  std::vector<Script> all_scripts() const;
  static SamplingParams sampling(int index, int position);

  /// Fills every script's pages and state with NaN, where the model is poisoned.
  void dirty_pages() const;

  void expect_agreement_with_reference() const;
  void expect_same_bits_alone_and_batched() const;
  /// A child shares its parent's full pages, and gets copies of the last pages and of the state.
  void expect_same_bits_in_a_fork() const;
  /// For a poisoned model with a window: the pages that a sequence has passed go to others, one of which writes NaN.
  void expect_same_bits_on_lent_window_pages() const;

 private:
  std::unique_ptr<Backend> make_reference() const;
  void place(Script& script, int index, const Backend& backend) const;
  Script dirt(int index) const;

  ConformanceCase case_;
  BackendOptions options_;
  Program program_;
  std::unique_ptr<Backend> backend_;
};

struct Lengths {
  int prompt = 0;
  int generated = 3;
  int source = 0;
  int sequences = 3;
};

/// The same back end and format, with another model.
ConformanceCase variant_of(ConformanceCase test_case, TinyModel model, const Lengths& lengths);
ConformanceCase variant_of(const ConformanceCase& test_case, std::function<Program(const TinyModel&)> make_program,
                           const Lengths& lengths);

/// With the tolerance for a model whose weights are stored quantised.
inline ConformanceCase with_stored_formats(ConformanceCase test_case) {
  test_case.tolerance = test_case.stored_format_tolerance.value_or(test_case.tolerance);
  return test_case;
}

/// Holds a back end to the reference, and to itself in other batches. The cache starts as NaN, so that a key from
/// outside a source or a sequence cannot pass for a small error.
void expect_conformance(const ConformanceCase& test_case);

}  // namespace unspool::test
