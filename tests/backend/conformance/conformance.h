#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "support/driver.h"
#include "support/tiny_program.h"

namespace unspool::test {

/// Sizes on both sides of those at which another engine's beam search overran its scratch memory.
inline constexpr std::array kAwkwardVocabularies = {1, 3, 64, 768, 769, 3153, 7936, 31538};
/// What a slow back end still runs.
inline constexpr int kLargestSlowVocabulary = 3153;

struct ConformanceCase {
  /// Letters, digits and underscores.
  std::string name;
  BackendFactory make_backend;
  /// Its context is raised to what the lengths below need.
  TinyModel model;
  /// The suite sets context, max_batch and choosable_tokens, and keeps the rest.
  BackendOptions options;
  /// How far a log-probability may lie from the reference back end's.
  float tolerance = 1e-4F;

  /// The work of each test grows with these. The longest prompt should cross a page boundary.
  int prompt_tokens = 37;
  int generated_tokens = 6;
  int sequences = 4;
  /// The sizes into which a prompt is cut. Empty tries every size.
  std::vector<int> chunk_sizes;
  /// Where set, a test is skipped with what this returns, unless that is empty.
  std::function<std::string()> skip_reason;
  /// The longest source, for a model with an encoder.
  int source_tokens = 19;
  /// Set for a back end that is emulated. Features then draws less often, and leaves out the largest sizes.
  bool slow = false;
  /// Makes the program of `model`.
  std::function<Program(const TinyModel&)> make_program = tiny_program;
  /// Where set, the tolerance of Features for weights that are stored quantised, whose inputs a back end may round.
  std::optional<float> stored_format_tolerance;
};

/// The contract of backend.h, as tests. Link unspool_test_conformance, and write:
///
///     INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
class Conformance : public testing::TestWithParam<ConformanceCase> {
 protected:
  void SetUp() override;
};

/// The parts of the contract whose tests bring their own models: plain stages, kinds of attention, experts, stored
/// formats, cache groups, rules, sampling and beams. Instantiate it like Conformance, with one case for each tier. Of a
/// case's model only the format counts.
class Features : public Conformance {
 protected:
  /// For models whose logits every back end computes exactly.
  static constexpr float kRoundingTolerance = 5e-5F;

  /// The case's back end, with its own options but for the three given.
  static std::unique_ptr<Backend> backend_for(const Program& program, int context, int max_batch, int choosable = 0);
  static DType dtype() { return GetParam().model.dtype; }
  static bool slow() { return GetParam().slow; }
};

inline std::ostream& operator<<(std::ostream& out, const ConformanceCase& test_case) { return out << test_case.name; }

}  // namespace unspool::test
