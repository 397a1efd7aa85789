#include "decoding/reply/pattern_match.h"

#include <algorithm>

namespace unspool {
namespace {

bool is_id_byte(char byte) {
  return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

}  // namespace

PatternMatch match_pattern(std::string_view pattern, std::string_view text, const ReplyPlan::Tools& tools) {
  constexpr PatternMatch kUndecided{.kind = PatternMatch::Kind::kUndecided};
  PatternMatch match{.kind = PatternMatch::Kind::kWhole};
  for (const char wanted : pattern) {
    const std::string_view rest = text.substr(match.size);
    if (rest.empty()) return kUndecided;
    if (wanted == '~') {
      const std::size_t blanks = std::min(rest.substr(0, kLongestGap).find_first_not_of(kBlanks), kLongestGap);
      if (blanks >= rest.size()) return kUndecided;
      match.size += blanks;
    } else if (wanted == '@') {
      match.name = rest.substr(0, std::ranges::find_if_not(rest, is_name_byte) - rest.begin());
      const auto tool = tools.lower_bound(match.name);
      if (tool == tools.end() || !tool->first.starts_with(match.name)) return {};
      if (match.name.size() == rest.size()) return kUndecided;
      if (tool->first != match.name) return {};
      match.size += match.name.size();
    } else if (wanted == '#') {
      if (!std::ranges::all_of(rest.substr(0, kShortIdSize), is_id_byte)) return {};
      if (rest.size() < kShortIdSize) return kUndecided;
      match.size += kShortIdSize;
    } else {
      if (rest.front() != wanted) return {};
      ++match.size;
    }
  }
  return match;
}

}  // namespace unspool
