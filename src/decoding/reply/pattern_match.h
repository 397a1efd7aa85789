#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "request/reply/reply_plan.h"

namespace unspool {

struct PatternMatch {
  /// kUndecided where the text ends too soon to tell.
  enum class Kind : std::uint8_t { kNone, kUndecided, kWhole };

  Kind kind = Kind::kNone;
  std::size_t size = 0;
  /// What stood for the pattern's @.
  std::string_view name = {};
};

/// Matches a pattern of reply_format.h at the start of `text`. More text never changes an answer but kUndecided.
PatternMatch match_pattern(std::string_view pattern, std::string_view text, const ReplyPlan::Tools& tools);

}  // namespace unspool
