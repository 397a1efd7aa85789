#pragma once

#include <optional>
#include <string>
#include <vector>

#include "unspool/chat.h"

namespace unspool {

/// What a token adds to a choice.
struct ReplyDelta {
  std::string reasoning = {};
  std::string text = {};
  /// At most one piece of each call. Only a call's first piece has its id and name.
  std::vector<ToolCall> calls = {};
  std::optional<std::string> stop_string = {};
};

}  // namespace unspool
