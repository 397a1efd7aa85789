#pragma once

#include <span>
#include <string>
#include <string_view>

namespace unspool {

/// Finds stop strings in text that arrives in pieces. Text that may be the start of one is held back until that is
/// known, so nothing that was released is ever taken back.
class StopMatcher {
 public:
  /// The strings are not empty, and outlive the matcher.
  explicit StopMatcher(std::span<const std::string> stops) : stops_(stops) {}

  /// Gives the text that `piece` releases. Of several strings that it completes, the one that starts first wins.
  std::string push(std::string_view piece);
  /// Ends the text, and gives what was held back.
  std::string flush();

  bool stopped() const { return stopped_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace unspool
