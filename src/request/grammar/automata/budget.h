#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/fail.h"

namespace unspool::grammar {

/// One pattern or bound cannot be written as a grammar. Its message says why, and whoever catches it says where.
struct Unenforceable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Counts the steps of writing one grammar, so that a request is refused or not whatever the machine's load.
class Budget {
 public:
  explicit Budget(std::string field) : field_(std::move(field)) {}

  const std::string& field() const { return field_; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMostSteps) refuse_param(field_, "{} is too complex: it takes over {} steps", field_, kMostSteps);
  }

 private:
  static constexpr std::size_t kMostSteps = 20'000'000;

  std::string field_;
  std::size_t spent_ = 0;
};

}  // namespace unspool::grammar
