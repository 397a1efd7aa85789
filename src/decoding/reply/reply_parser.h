#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "decoding/reply/json_stream.h"
#include "decoding/reply/reply_delta.h"
#include "decoding/reply/xml_arguments.h"
#include "decoding/stop_matcher.h"
#include "request/reply/reply_plan.h"

namespace unspool {

/// Splits a chat's reply into reasoning, answer and calls as it arrives. It holds back whatever may be the start of a
/// marker, so the result does not depend on how the text is cut, and nothing is taken back. Markup that leads to no
/// call of a known tool stays in the answer. Stop strings are looked for in the answer only.
class ReplyParser {
 public:
  /// `plan` and `stops` outlive it. `choice` goes into the calls' ids.
  ReplyParser(const ReplyPlan& plan, std::span<const std::string> stops, int choice);

  /// Takes valid UTF-8, in which the plan's markers have their names.
  void push(std::string_view text, ReplyDelta& delta);
  /// As in StopMatcher.
  void push_hidden(std::string_view name, ReplyDelta& delta);
  /// Ends the reply: gives what was held back. The arguments of a call that is cut then lack only their last brace.
  void finish(ReplyDelta& delta);

  bool stopped() const { return stops_.stopped(); }
  int calls() const { return calls_; }
  /// Whether some call's arguments are cut short, or may be.
  bool has_cut_call() const { return has_cut_call_; }

 private:
  /// kStart is before the answer's first byte or, in a format with headers, before any message.
  enum class Part : std::uint8_t { kStart, kReasoning, kAnswer, kArguments, kTail, kList };

  /// Text that matches `pattern` leads from one part to another.
  struct Edge {
    Part from;
    std::string pattern;
    Part to;
  };

  void add_edges();
  void read(bool is_last, ReplyDelta& delta);
  /// Each takes from the front of `rest`, and returns false where it needs more.
  bool read_markup(std::string_view& rest, bool is_last, ReplyDelta& delta);
  bool read_arguments(std::string_view& rest, bool is_last, ReplyDelta& delta);
  void follow(const Edge& edge, std::string_view name, ReplyDelta& delta);
  void add_arguments(const std::string& json, ReplyDelta& delta) const;
  void add_reasoning(char byte, ReplyDelta& delta);
  void add_answer(char byte, ReplyDelta& delta);
  void release_answer(std::string_view text, ReplyDelta& delta);

  const ReplyPlan* plan_;
  StopMatcher stops_;
  int choice_;
  std::vector<Edge> edges_;
  Part part_ = Part::kStart;
  std::variant<JsonStream, XmlArguments> arguments_;
  std::string unread_;
  /// Whitespace at the end of the answer, and newlines at the end of the reasoning, which a marker may yet claim.
  std::string blanks_;
  std::size_t newlines_ = 0;
  /// The start of a character of the answer.
  std::string character_;
  /// How many more newlines belong to the marker that was just read.
  std::size_t marker_newlines_ = 0;
  int calls_ = 0;
  bool has_answer_ = false;
  bool has_reasoned_ = false;
  bool follows_call_ = false;
  bool has_cut_call_ = false;
};

}  // namespace unspool
