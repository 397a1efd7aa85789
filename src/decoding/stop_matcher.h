#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace unspool {

/// Finds stop strings in text that arrives in pieces. Text that may be the start of one is held back until that is
/// known, so nothing that was released is ever taken back.
class StopMatcher {
 public:
  /// The strings are not empty, and outlive the matcher.
  explicit StopMatcher(std::span<const std::string> stops) : stops_(stops) {}

  /// Gives the text that `piece` releases. Of several strings that it completes, the one that starts first wins.
  std::string push(std::string_view piece);
  /// As push(), for the name of a token that the text leaves out. It matches only as a whole, and is never released.
  /// A name that no stop string holds is passed over, so a match may span it.
  std::string push_hidden(std::string_view name);
  /// Ends the text, and gives what was held back.
  std::string flush() { return release(held_.size()); }

  bool stopped() const { return found_ != nullptr; }
  /// The string that stopped it.
  std::optional<std::string> found() const { return stopped() ? std::optional(*found_) : std::nullopt; }
  /// Whether any stop string has `name` in it.
  bool holds(std::string_view name) const;

 private:
  enum class Role : std::uint8_t { kText, kStartsName, kInName };

  bool is_boundary(std::size_t at) const { return at == held_.size() || roles_[at] != Role::kInName; }
  std::size_t find(const std::string& stop) const;
  std::string settle();
  std::string release(std::size_t bytes);

  std::span<const std::string> stops_;
  std::string held_;
  /// One for each held byte.
  std::vector<Role> roles_;
  const std::string* found_ = nullptr;
};

/// Gives `matcher` the text that a token added or, where decoding left it out, its name.
std::string push_token(StopMatcher& matcher, const text::Tokenizer& tokenizer, TokenId token, std::string_view piece);

}  // namespace unspool
