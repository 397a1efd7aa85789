#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/quantised/quantisation_config.h"

namespace unspool {

/// Gives modules their schemes by the patterns in a config.
class ModuleSchemes {
 public:
  /// Throws InputError for a pattern that is not valid.
  explicit ModuleSchemes(const QuantisationConfig& config);

  /// Of the module that has this tensor. Unset if it stays floats.
  std::optional<Scheme> of(const std::string& tensor) const;

 private:
  struct Rule {
    /// Takes a module's name between two dots.
    std::function<bool(const std::string&)> matches;
    std::optional<Scheme> scheme;
  };

  std::vector<Rule> rules_;
};

}  // namespace unspool
