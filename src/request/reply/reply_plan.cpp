#include "request/reply/reply_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "backend/sampling/noise.h"
#include "base/fail.h"
#include "request/json_values.h"

namespace unspool {
namespace {

std::string_view without_last_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view without_first_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

/// Takes the continued message's own text off the prompt. A template may have trimmed it, or moved its reasoning.
std::string_view take_continued_text(const Message& message, std::string_view& prompt) {
  const std::string_view own = without_last_blanks(message.content.empty() ? message.reasoning : message.content);
  const auto size = std::mismatch(own.rbegin(), own.rend(), prompt.rbegin(), prompt.rend()).first - own.rbegin();
  const std::string_view written = prompt.substr(prompt.size() - size);
  prompt = without_last_blanks(prompt.substr(0, prompt.size() - size));
  return without_first_blanks(written);
}

// Only the end of the prompt counts, so a marker in an earlier message changes nothing.
void find_start(const Request& request, std::string_view prompt, ReplyPlan& plan) {
  using enum ReplyPlan::Start;
  const ReasoningFormat& reasoning = plan.format.reasoning;
  const bool reasons = !reasoning.open.empty();
  prompt = without_last_blanks(prompt);
  std::string_view written;
  if (request.continue_final_message) written = take_continued_text(request.messages.back(), prompt);

  bool is_open = reasons && prompt.ends_with(reasoning.open);
  bool is_closed = reasons && prompt.ends_with(reasoning.close);
  if (reasons && !is_open && written.starts_with(reasoning.open)) {
    is_open = true;
    written = without_first_blanks(written.substr(reasoning.open.size()));
  }
  if (is_open && written.find(reasoning.close) != std::string_view::npos) {
    written = without_first_blanks(written.substr(written.find(reasoning.close) + reasoning.close.size()));
    is_open = false;
    is_closed = true;
  }
  const auto ends_prompt = [&](std::string_view header) { return prompt.ends_with(header); };
  const bool in_answer = !written.empty() || std::ranges::any_of(plan.format.headers.answer, ends_prompt);
  plan.start = is_open ? kInReasoning : in_answer ? kInAnswer : kFresh;
  plan.continues = !written.empty();
  // Some models open an empty thought all the same. Under a constraint, they would do it to escape.
  const bool is_free = !plan.is_constrained && !plan.must_call;
  plan.may_reason = reasons && (is_free || plan.has_headers() || !(is_closed || reasoning.is_doubtful));

  const auto was_written = [&](std::string_view opener) { return written.find(opener) != std::string_view::npos; };
  if (plan.tools.empty() || plan.start != kInAnswer) return;
  if (plan.has_headers() ? plan.must_call : std::ranges::any_of(plan.format.calls.openers, was_written)) {
    refuse_param(
        "continue_final_message",
        "continue_final_message cannot go on with a tool call; leave it out, and set tool_choice to force one");
  }
}

void add_tools(const Request& request, ReplyPlan& plan) {
  const ToolChoice& choice = request.tool_choice;
  if (request.tools.empty() || choice.kind == ToolChoice::Kind::kNone) return;
  if (plan.format.calls.openers.empty()) {
    refuse_param("tools",
                 "this model's chat template has no format of tool calls that unspool knows; leave out tools, or use a "
                 "model that was trained to call them, such as Qwen3 or Granite");
  }
  grammar::Budget budget("tools");
  for (const Tool& tool : request.tools) {
    if (tool.name.empty() || !std::ranges::all_of(tool.name, is_name_byte)) {
      refuse_param("tools", "a tool's name cannot be empty, or hold spaces, quotes or brackets, but one is {}",
                   quote_value(tool.name));
    }
    if (choice.kind == ToolChoice::Kind::kNamed && tool.name != choice.name) continue;
    const ArgumentStyle style = plan.format.calls.style;
    const bool is_untyped = style == ArgumentStyle::kQwenXml || style == ArgumentStyle::kGlmXml;
    plan.tools.emplace(tool.name, is_untyped ? parameters_of(tool, budget) : ToolParameters{});
  }
}

}  // namespace

ReplyPlan plan_reply(const Request& request, ReplyFormat format, std::string_view prompt,
                     const text::Tokenizer& tokenizer) {
  ReplyPlan plan;
  plan.format = std::move(format);
  plan.must_call =
      request.tool_choice.kind == ToolChoice::Kind::kRequired || request.tool_choice.kind == ToolChoice::Kind::kNamed;
  plan.is_constrained = !plan.must_call && (request.json_schema || request.regex || request.choice || request.grammar);
  add_tools(request, plan);
  find_start(request, prompt, plan);

  std::vector<std::string_view> names = plan.format.reasoning_markers;
  if (!plan.tools.empty()) names.insert(names.end(), plan.format.call_markers.begin(), plan.format.call_markers.end());
  for (const std::string_view name : names) {
    const std::optional<TokenId> token = tokenizer.find_marker(name);
    if (token && tokenizer.is_special(*token)) plan.markers.push_back(*token);
  }
  return plan;
}

std::uint64_t id_seed_of(std::span<const TokenId> prompt, std::uint64_t seed) {
  for (const TokenId token : prompt) seed = random_bits(seed, token);
  return seed;
}

std::string call_id(const ReplyPlan& plan, int choice, int call, std::string_view name) {
  constexpr std::string_view kSymbols = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  constexpr std::size_t kLongIdSize = 29;
  std::uint64_t key = random_bits(random_bits(plan.id_seed, choice), call);
  for (const char byte : name) key = random_bits(key, static_cast<unsigned char>(byte));
  const bool is_short = plan.format.calls.short_ids;
  std::string id = is_short ? "" : "call_";
  while (id.size() < (is_short ? kShortIdSize : kLongIdSize))
    id += kSymbols[random_bits(key, id.size()) % kSymbols.size()];
  return id;
}

}  // namespace unspool
