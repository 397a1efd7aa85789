#include "decoding/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace unspool {

std::string StopMatcher::push(std::string_view piece) {
  if (stopped_) return {};
  held_ += piece;

  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) match = std::min(match, held_.find(stop));
  if (match != std::string::npos) {
    stopped_ = true;
    held_.resize(match);
    return flush();
  }

  const auto may_start_at = [&](std::size_t start) {
    const std::string_view tail = std::string_view(held_).substr(start);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  std::size_t safe = 0;
  while (safe < held_.size() && !may_start_at(safe)) ++safe;
  std::string released = held_.substr(0, safe);
  held_.erase(0, safe);
  return released;
}

std::string StopMatcher::flush() { return std::exchange(held_, {}); }

}  // namespace unspool
