#include "decoding/stop_matcher.h"

#include <algorithm>

namespace unspool {

std::string StopMatcher::push(std::string_view piece) {
  if (stopped()) return {};
  held_ += piece;
  roles_.resize(held_.size(), Role::kText);
  return settle();
}

bool StopMatcher::holds(std::string_view name) const {
  return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.find(name) != std::string::npos; });
}

std::string StopMatcher::push_hidden(std::string_view name) {
  if (stopped() || name.empty() || !holds(name)) return {};
  held_ += name;
  roles_.push_back(Role::kStartsName);
  roles_.resize(held_.size(), Role::kInName);
  return settle();
}

std::size_t StopMatcher::find(const std::string& stop) const {
  std::size_t at = held_.find(stop);
  while (at != std::string::npos && !(is_boundary(at) && is_boundary(at + stop.size()))) at = held_.find(stop, at + 1);
  return at;
}

std::string StopMatcher::settle() {
  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const std::size_t at = find(stop); at < match) {
      match = at;
      found_ = &stop;
    }
  }
  if (stopped()) {
    held_.resize(match);
    roles_.resize(match);
    return flush();
  }

  const auto may_start_at = [&](std::size_t start) {
    const std::string_view tail = std::string_view(held_).substr(start);
    return is_boundary(start) &&
           std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  std::size_t safe = 0;
  while (safe < held_.size() && !may_start_at(safe)) ++safe;
  return release(safe);
}

std::string StopMatcher::release(std::size_t bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes; ++at) {
    if (roles_[at] == Role::kText) text += held_[at];
  }
  held_.erase(0, bytes);
  roles_.erase(roles_.begin(), roles_.begin() + static_cast<std::ptrdiff_t>(bytes));
  return text;
}

std::string push_token(StopMatcher& matcher, const text::Tokenizer& tokenizer, TokenId token, std::string_view piece) {
  const bool is_hidden = piece.empty() && tokenizer.is_special(token);
  return is_hidden ? matcher.push_hidden(tokenizer.token_bytes(token)) : matcher.push(piece);
}

}  // namespace unspool
