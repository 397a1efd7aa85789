#include "decoding/reply/reply_parser.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/utf8.h"
#include "decoding/reply/pattern_match.h"

namespace unspool {
namespace {

constexpr std::size_t kAllNewlines = std::numeric_limits<std::size_t>::max();

/// Each way to write a call up to its arguments, after `start`.
std::vector<std::string> call_heads(const CallFormat& calls, const std::string& start) {
  std::vector<std::string> heads;
  for (const std::string_view before : calls.before_name) {
    for (const std::string_view after : calls.after_name) {
      heads.push_back(std::string(start).append(before).append("@").append(after));
    }
  }
  return heads;
}

}  // namespace

ReplyParser::ReplyParser(const ReplyPlan& plan, std::span<const std::string> stops, int choice)
    : plan_(&plan), stops_(stops), choice_(choice) {
  add_edges();
  if (plan.start == ReplyPlan::Start::kInReasoning) {
    part_ = Part::kReasoning;
    marker_newlines_ = plan.continues ? 0 : kAllNewlines;
  } else if (plan.start == ReplyPlan::Start::kInAnswer) {
    part_ = Part::kAnswer;
    has_answer_ = plan.continues;
  }
}

void ReplyParser::add_edges() {
  using enum Part;
  const ReasoningFormat& reasoning = plan_->format.reasoning;
  const HeaderFormat& headers = plan_->format.headers;
  const CallFormat& calls = plan_->format.calls;
  const auto add = [&](Part from, std::string_view pattern, Part to) {
    edges_.push_back({from, std::string(pattern), to});
  };
  if (plan_->may_reason) add(kStart, std::string("~").append(reasoning.open), kReasoning);
  if (!reasoning.close.empty()) add(kReasoning, reasoning.close, kStart);
  if (plan_->has_headers()) {
    add(kStart, headers.next, kStart);
    add(kStart, headers.preamble, kAnswer);
    for (const std::string_view header : headers.answer) add(kStart, header, kAnswer);
    if (!plan_->is_constrained) add(kAnswer, reasoning.close, kStart);
  }
  if (plan_->tools.empty()) return;

  Patterns openers = calls.openers;
  if (calls.opener_is_optional) openers.emplace_back("");
  for (const std::string_view opener : openers) {
    for (const std::string& head : call_heads(calls, std::string(opener).append(calls.list_open))) {
      add(plan_->has_headers() ? kStart : kAnswer, head, kArguments);
    }
  }
  const bool has_list = !calls.list_open.empty();
  for (const std::string_view tail : calls.tail) add(kTail, tail, has_list ? kList : kAnswer);
  if (!has_list) return;
  add(kList, calls.list_close, kAnswer);
  for (const std::string& head : call_heads(calls, std::string(calls.list_separator))) add(kList, head, kArguments);
}

void ReplyParser::push(std::string_view text, ReplyDelta& delta) {
  unread_ += text;
  read(false, delta);
}

void ReplyParser::push_hidden(std::string_view name, ReplyDelta& delta) {
  if ((part_ != Part::kStart && part_ != Part::kAnswer) || stopped() || !stops_.holds(name)) return;
  release_answer(std::exchange(blanks_, {}), delta);
  delta.text += stops_.push_hidden(name);
  delta.stop_string = stops_.found();
}

void ReplyParser::finish(ReplyDelta& delta) {
  read(true, delta);
  if (!follows_call_) release_answer(std::exchange(blanks_, {}), delta);
  delta.reasoning.append(std::exchange(newlines_, 0), '\n');
  delta.text += stops_.flush();
}

void ReplyParser::read(bool is_last, ReplyDelta& delta) {
  std::string_view rest = unread_;
  for (bool goes_on = true; goes_on && !stopped();) {
    goes_on = part_ == Part::kArguments ? read_arguments(rest, is_last, delta) : read_markup(rest, is_last, delta);
  }
  unread_.erase(0, unread_.size() - rest.size());
}

bool ReplyParser::read_markup(std::string_view& rest, bool is_last, ReplyDelta& delta) {
  if (rest.empty()) return false;
  if (marker_newlines_ > 0 && rest.front() == '\n') {
    --marker_newlines_;
    rest.remove_prefix(1);
    return true;
  }
  marker_newlines_ = 0;

  bool is_undecided = false;
  for (const Edge& edge : edges_) {
    if (edge.from != part_) continue;
    if (edge.to == Part::kReasoning && has_reasoned_ && !plan_->has_headers()) continue;
    if (part_ == Part::kAnswer && has_answer_ && plan_->is_constrained) continue;
    const PatternMatch match = match_pattern(edge.pattern, rest, plan_->tools);
    is_undecided = is_undecided || match.kind == PatternMatch::Kind::kUndecided;
    if (match.kind != PatternMatch::Kind::kWhole) continue;
    rest.remove_prefix(match.size);
    follow(edge, match.name, delta);
    return true;
  }
  if (is_undecided && !is_last) return false;
  // What is left of a call's tail or of a header says nothing.
  if (is_undecided && (part_ == Part::kTail || (part_ == Part::kStart && plan_->has_headers()))) {
    rest = {};
    return false;
  }

  if (part_ == Part::kReasoning) {
    add_reasoning(rest.front(), delta);
  } else if (part_ == Part::kAnswer) {
    add_answer(rest.front(), delta);
  } else {
    has_cut_call_ = has_cut_call_ || part_ == Part::kTail;
    part_ = Part::kAnswer;
    return true;
  }
  rest.remove_prefix(1);
  return true;
}

bool ReplyParser::read_arguments(std::string_view& rest, bool is_last, ReplyDelta& delta) {
  std::string json;
  bool is_whole = false;
  bool is_cut = false;
  if (auto* xml = std::get_if<XmlArguments>(&arguments_)) {
    rest.remove_prefix(xml->push(rest, json));
    is_whole = xml->is_whole();
    is_cut = !is_whole && is_last;
    if (is_cut) xml->close(std::exchange(rest, {}), json);
  } else {
    auto& stream = std::get<JsonStream>(arguments_);
    rest.remove_prefix(stream.push(rest, json));
    is_whole = stream.is_whole();
    is_cut = !is_whole && (is_last || stream.is_broken());
    if (is_cut) stream.close(json);
  }
  // Agents run any call whose arguments parse, and half a command or half a file does harm.
  if (is_cut) json.pop_back();
  add_arguments(json, delta);
  has_cut_call_ = has_cut_call_ || is_cut;
  if (is_whole || is_cut) part_ = is_whole ? Part::kTail : Part::kAnswer;
  return is_whole || is_cut;
}

void ReplyParser::follow(const Edge& edge, std::string_view name, ReplyDelta& delta) {
  part_ = edge.to;
  if (edge.to == Part::kReasoning) marker_newlines_ = kAllNewlines;
  if (edge.from == Part::kReasoning) {
    has_reasoned_ = true;
    newlines_ = 0;
    marker_newlines_ = plan_->is_constrained ? plan_->format.reasoning.gap.size() : kAllNewlines;
  }
  if (edge.to != Part::kArguments) return;

  const ArgumentStyle style = plan_->format.calls.style;
  if (style == ArgumentStyle::kJson || style == ArgumentStyle::kGemma) {
    arguments_ = JsonStream::for_object(style == ArgumentStyle::kJson ? JsonStream::Dialect::kJson
                                                                      : JsonStream::Dialect::kGemma);
  } else {
    arguments_ = XmlArguments(style, plan_->tools.find(name)->second);
  }
  delta.text += stops_.flush();
  delta.calls.push_back(
      {.id = call_id(*plan_, choice_, calls_, name), .name = std::string(name), .arguments = {}, .index = calls_});
  ++calls_;
  follows_call_ = true;
}

void ReplyParser::add_arguments(const std::string& json, ReplyDelta& delta) const {
  if (json.empty()) return;
  if (delta.calls.empty()) delta.calls.emplace_back().index = calls_ - 1;
  delta.calls.back().arguments += json;
}

void ReplyParser::add_reasoning(char byte, ReplyDelta& delta) {
  if (byte == '\n') {
    ++newlines_;
    return;
  }
  delta.reasoning.append(std::exchange(newlines_, 0), '\n');
  delta.reasoning += byte;
}

void ReplyParser::add_answer(char byte, ReplyDelta& delta) {
  const bool call_may_follow = !plan_->tools.empty() && !(plan_->is_constrained && has_answer_);
  if (call_may_follow && kBlanks.find(byte) != std::string_view::npos) {
    blanks_ += byte;
    return;
  }
  character_ += byte;
  if (text::first_sequence(character_).kind == text::Utf8Sequence::Kind::kUnfinished) return;
  if (follows_call_ && !has_answer_) blanks_.clear();
  release_answer(std::exchange(blanks_, {}) + std::exchange(character_, {}), delta);
  has_answer_ = true;
  follows_call_ = false;
}

void ReplyParser::release_answer(std::string_view text, ReplyDelta& delta) {
  delta.text += stops_.push(text);
  if (stopped()) delta.stop_string = stops_.found();
}

}  // namespace unspool
