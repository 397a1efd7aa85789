#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "request/reply/parameter_types.h"
#include "request/reply/reply_format.h"
#include "unspool/request.h"

namespace unspool {

/// What one request's replies may hold, and where the prompt leaves off.
struct ReplyPlan {
  enum class Start : std::uint8_t { kFresh, kInReasoning, kInAnswer };
  using Tools = std::map<std::string, ToolParameters, std::less<>>;

  ReplyFormat format;
  Start start = Start::kFresh;
  /// Whether a fresh reply may open with reasoning.
  bool may_reason = true;
  /// The prompt ends within the text of the part that `start` names, so newlines that follow are that text's own.
  bool continues = false;
  /// By tool_choice.
  bool must_call = false;
  /// A schema or the like holds for the answer, so no call can follow its first byte.
  bool is_constrained = false;
  /// Those that may be called, by name.
  Tools tools;
  /// The special tokens that the parser and the grammar see as their names.
  std::vector<TokenId> markers;
  /// The calls' ids follow from it.
  std::uint64_t id_seed = 0;

  bool continues_answer() const { return continues && start == Start::kInAnswer; }
  bool has_headers() const { return !format.headers.next.empty(); }
  /// Whether a reply can be anything but its answer.
  bool needs_parser() const { return !format.reasoning.open.empty() || !tools.empty(); }
};

/// For a request with messages, whose template has written `prompt`. Throws InputError, naming the field.
ReplyPlan plan_reply(const Request& request, ReplyFormat format, std::string_view prompt,
                     const text::Tokenizer& tokenizer);

/// The same for the same request, and another for each turn of a conversation.
std::uint64_t id_seed_of(std::span<const TokenId> prompt, std::uint64_t seed);
std::string call_id(const ReplyPlan& plan, int choice, int call, std::string_view name);

}  // namespace unspool
