#pragma once

#include <span>
#include <string>
#include <string_view>

#include "unspool/result.h"

namespace unspool::cli {

/// A JSON array.
std::string format_ids(std::span<const TokenId> ids);

/// A line of JSON for each call, with its name and arguments.
std::string format_calls(const Completion& choice);
/// The text, and below it the calls.
std::string format_reply(const Completion& choice);

/// The choices with `separator` between them. Backslashes, line endings and a separating tab are escaped.
/// Without a tokenizer a choice is its ids.
std::string format_choices(const Result& result, bool has_tokenizer, char separator);

}  // namespace unspool::cli
