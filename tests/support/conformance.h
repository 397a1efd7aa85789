#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "support/tiny_program.h"

namespace unspool::test {

using BackendFactory = std::function<std::unique_ptr<Backend>(const Program&, const BackendOptions&)>;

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
};

/// The contract of backend.h, as tests. Link unspool_test_conformance, and write:
///
///     INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
class Conformance : public testing::TestWithParam<ConformanceCase> {
 protected:
  void SetUp() override;
};

inline std::ostream& operator<<(std::ostream& out, const ConformanceCase& test_case) { return out << test_case.name; }

}  // namespace unspool::test
