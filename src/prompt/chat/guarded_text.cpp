#include "prompt/chat/guarded_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>
#include <unordered_set>

#include "base/lower_case.h"
#include "tokenizer/regex/spaces.h"

namespace unspool::text {
namespace {

constexpr std::string_view kThinkOpening = "<think>";
constexpr std::string_view kThinkClosing = "</think>";

bool is_usual_role(std::string_view text) {
  constexpr auto kRoles = std::to_array<std::string_view>(
      {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"});
  return text.size() <= 16 && std::ranges::count(kRoles, lower_case(text)) > 0;
}

std::string_view without_outer_space(std::string_view text) {
  text.remove_prefix(skip_space(text, 0));
  return text.substr(0, skip_space_back(text, text.size(), 0));
}

/// Only its text tells where a stretch came from, so one that another role repeats does not count.
std::unordered_set<std::string_view> replies_with_reasoning(std::span<const Message> messages) {
  std::unordered_set<std::string_view> replies;
  for (const Message& message : messages) {
    const std::string_view text = without_outer_space(message.content);
    const bool has_tags = text.starts_with(kThinkOpening) || text.find(kThinkClosing) != std::string_view::npos;
    if (message.role == "assistant" && has_tags) replies.insert(text);
  }
  for (const Message& message : messages) {
    if (!replies.empty() && message.role != "assistant") replies.erase(without_outer_space(message.content));
  }
  return replies;
}

class GuardedWriter {
 public:
  explicit GuardedWriter(const Exemptions& exemptions)
      : placeholders_(exemptions.placeholders), replies_(replies_with_reasoning(exemptions.reasoning_of)) {}

  void add_trusted(std::string_view text) { result_.text += text; }

  void add_from_message(std::string_view text) {
    if (is_usual_role(text)) return add_trusted(text);
    if (!replies_.empty() && replies_.contains(without_outer_space(text))) {
      if (without_outer_space(text).starts_with(kThinkOpening)) trust_first(kThinkOpening, text);
      trust_first(kThinkClosing, text);
    }
    add_untrusted(text);
  }

  GuardedText take() { return std::move(result_); }

 private:
  void trust_first(std::string_view tag, std::string_view& text) {
    const std::size_t at = text.find(tag);
    if (at == std::string_view::npos) return;
    add_untrusted(text.substr(0, at));
    add_trusted(tag);
    text.remove_prefix(at + tag.size());
  }

  /// Replaces the placeholders from number `first` on.
  void add_untrusted(std::string_view text, std::size_t first = 0) {
    if (text.empty()) return;
    if (first == placeholders_.size()) {
      result_.untrusted.push_back({result_.text.size(), result_.text.size() + text.size()});
      result_.text += text;
      return;
    }
    const auto& [placeholder, marker] = placeholders_[first];
    for (std::size_t at = text.find(placeholder); at != std::string_view::npos; at = text.find(placeholder)) {
      add_untrusted(text.substr(0, at), first + 1);
      add_trusted(marker);
      text.remove_prefix(at + placeholder.size());
    }
    add_untrusted(text, first + 1);
  }

  std::span<const std::pair<std::string, std::string_view>> placeholders_;
  std::unordered_set<std::string_view> replies_;
  GuardedText result_;
};

}  // namespace

GuardedText guard(const jinja::Rendered& rendered, const Exemptions& exemptions) {
  const std::string_view text = rendered.text;
  GuardedWriter writer(exemptions);
  std::size_t done = 0;
  for (const auto& [begin, end] : rendered.untrusted) {
    writer.add_trusted(text.substr(done, begin - done));
    writer.add_from_message(text.substr(begin, end - begin));
    done = end;
  }
  writer.add_trusted(text.substr(done));
  return writer.take();
}

std::string new_placeholder() {
  thread_local std::random_device entropy;
  return fmt::format("x{:08x}{:08x}{:08x}x", entropy(), entropy(), entropy());
}

bool cut_at(jinja::Rendered& rendered, std::string_view placeholder) {
  std::string& text = rendered.text;
  std::size_t end = text.rfind(placeholder);
  if (end == std::string::npos) return false;
  if (text[end + placeholder.size()] != ' ') end = skip_space_back(text, end, 0);
  text.resize(end);
  std::erase_if(rendered.untrusted, [&](const jinja::Range& range) { return range.begin >= end; });
  if (!rendered.untrusted.empty()) rendered.untrusted.back().end = std::min(rendered.untrusted.back().end, end);
  return true;
}

}  // namespace unspool::text
