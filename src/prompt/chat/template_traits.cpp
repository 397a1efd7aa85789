#include "prompt/chat/template_traits.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "unspool/error.h"

namespace unspool::text {
namespace {

constexpr std::string_view kTagStart = "zqtag";
constexpr std::size_t kNowhere = std::string::npos;

/// A conversation of the same shape, rendered with a tag for each text.
class Outline {
 public:
  Outline(const Renderer& renderer, Conversation conversation) {
    const Tool tool{.name = new_tag(),
                    .description = "d",
                    .parameters = R"({"type":"object","properties":{"a":{"type":"string","description":"d"}},)"
                                  R"("required":["a"]})"};
    if (!conversation.tools.empty()) conversation.tools = {&tool, 1};
    for (const Message& given : conversation.messages) {
      Message& message =
          messages_.emplace_back(Message{.role = given.role, .tool_call_id = given.tool_call_id, .name = given.name});
      first_tags_.push_back(places_.size());
      for (const auto member : {&Message::content, &Message::reasoning}) {
        std::string tag = new_tag();
        if (!(given.*member).empty()) message.*member = std::move(tag);
      }
      for (const ToolCall& call : given.tool_calls) {
        message.tool_calls.push_back({.id = call.id, .name = new_tag(), .arguments = R"({"a":"b"})"});
      }
    }
    conversation.messages = messages_;
    try {
      text_ = renderer.render(conversation).text;
    } catch (const InputError&) {
      is_refused_ = true;
    }
    find_tags();
  }

  const std::string& text() const { return text_; }
  bool is_refused() const { return is_refused_; }
  std::size_t place_of_content(std::size_t message) const { return places_[first_tags_[message]]; }
  std::size_t place_of_reasoning(std::size_t message) const { return places_[first_tags_[message] + 1]; }

  Loss loss() const {
    Loss loss{.has_tools = places_.front() == kNowhere};
    for (std::size_t i = 0; i < messages_.size(); ++i) {
      const Message& message = messages_[i];
      const auto calls = std::span(places_).subspan(first_tags_[i] + 2, message.tool_calls.size());
      if (std::ranges::count(calls, kNowhere) > 0) loss.has_calls = true;
      if (!loss.role && calls.empty() && !message.content.empty() && place_of_content(i) == kNowhere) {
        loss.role = message.role;
      }
    }
    return loss;
  }
  bool keeps_messages() const { return !loss().role && !loss().has_calls; }

 private:
  std::string new_tag() {
    places_.push_back(kNowhere);
    return fmt::format("{}{}q", kTagStart, places_.size() - 1);
  }

  void find_tags() {
    for (std::size_t at = text_.find(kTagStart); at != kNowhere; at = text_.find(kTagStart, at + 1)) {
      std::size_t number = places_.size();
      std::from_chars(text_.data() + at + kTagStart.size(), text_.data() + text_.size(), number);
      if (number < places_.size()) places_[number] = at;
    }
  }

  std::vector<Message> messages_;
  /// By tag: the tool's, and then for each message those of its content, its reasoning and its calls.
  std::vector<std::size_t> places_;
  std::vector<std::size_t> first_tags_;
  std::string text_;
  bool is_refused_ = false;
};

std::vector<Message> turns_of(std::initializer_list<const char*> roles) {
  std::vector<Message> messages;
  for (const char* role : roles) messages.push_back({.role = role, .content = "text"});
  return messages;
}

/// A template for tools may not work without any.
Outline probe(const Renderer& renderer, std::span<const Message> messages, bool opens_reply = true) {
  Outline outline(renderer, {.messages = messages, .opens_reply = opens_reply});
  if (!outline.is_refused()) return outline;
  const Tool tool{};
  return {renderer, {.messages = messages, .tools = {&tool, 1}, .opens_reply = opens_reply}};
}

void probe_roles(const Renderer& renderer, std::string_view source, TemplateTraits& traits) {
  const auto keeps = [&](std::initializer_list<const char*> roles) {
    return probe(renderer, turns_of(roles)).keeps_messages();
  };
  const auto keeps_in_place = [&](const char* role) {
    const Outline outline = probe(renderer, turns_of({role, "user", "assistant", role, "user"}));
    return outline.keeps_messages() && outline.place_of_content(3) > outline.place_of_content(2);
  };
  traits.takes_system = keeps({"system", "user"});
  traits.takes_several_systems = keeps({"system", "system", "user"});
  traits.takes_later_system = keeps_in_place("system");
  // Some print any role's name, though their model has never seen this one.
  traits.takes_developer = source.find("developer") != kNowhere && keeps({"developer", "user"});
  traits.takes_later_developer = traits.takes_developer && keeps_in_place("developer");
  traits.takes_repeated_roles = keeps({"user", "user", "assistant", "assistant", "user"});
}

Outline round_trip(const Renderer& renderer, const CallForm& form, int calls) {
  std::vector<Message> messages = {{.role = "user", .content = "text"}, {.role = "assistant"}};
  for (int i = 0; i < calls; ++i) {
    const std::string id = fmt::format("call_0123456789{}", i);
    messages[1].tool_calls.push_back({.id = id});
    messages.push_back({.role = "tool", .content = "text", .tool_call_id = id});
  }
  const Tool tool{};
  return {renderer, {.messages = messages, .tools = {&tool, 1}, .form = form, .fills_blanks = true}};
}

void probe_calls(const Renderer& renderer, TemplateTraits& traits) {
  traits.takes_calls = false;
  for (unsigned bits = 0; bits < 8 && !traits.takes_calls; ++bits) {
    const CallForm form{.has_nine_character_ids = (bits & 1) != 0,
                        .has_string_arguments = (bits & 2) != 0,
                        .has_null_content = (bits & 4) != 0};
    traits.takes_calls = !round_trip(renderer, form, 1).loss().has_calls;
    if (traits.takes_calls) traits.form = form;
  }
  traits.takes_results = !round_trip(renderer, traits.form, 1).loss().role;
  traits.takes_parallel_calls = !traits.takes_calls || !round_trip(renderer, traits.form, 2).loss().has_calls;
}

// Runs of white space and ordinary words may be added tokens too, and those are text.
std::vector<TokenId> markers_in(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids = tokenizer.encode_piece(text, {}).ids;
  std::erase_if(ids, [&](TokenId id) {
    if (!tokenizer.is_added(id)) return true;
    const std::string name = tokenizer.token_bytes(id);
    const bool has_bracket = name.find_first_of("<[") != kNowhere || name.find("\u25c1") != kNowhere;
    return !tokenizer.is_special(id) && !(has_bracket && name.size() > 2);
  });
  return ids;
}

/// The marker that directly follows the reply's text, unless it also ends the reasoning.
std::optional<TokenId> marker_after_reply(const Outline& outline, const Tokenizer& tokenizer) {
  const std::string_view text = outline.text();
  const std::size_t reply = outline.place_of_content(1);
  if (reply == kNowhere) return std::nullopt;
  const std::string_view after = text.substr(text.find('q', reply + kTagStart.size()) + 1);
  const std::vector<TokenId> markers = markers_in(after, tokenizer);
  if (markers.empty()) return std::nullopt;
  for (const TokenId id : tokenizer.encode_piece(after, {.continues = true}).ids) {
    if (id == markers.front()) break;
    if (tokenizer.token_bytes(id).find_first_not_of(" \n") != kNowhere) return std::nullopt;
  }
  const std::size_t reasoning = std::min(outline.place_of_reasoning(1), reply);
  if (std::ranges::count(markers_in(text.substr(reasoning, reply - reasoning), tokenizer), markers.front()) > 0) {
    return std::nullopt;
  }
  return markers.front();
}

std::optional<TokenId> probe_end_of_turn(const Renderer& renderer, const Tokenizer& tokenizer) {
  std::vector<Message> messages = turns_of({"user", "assistant"});
  messages.back().reasoning = "text";
  const Outline last = probe(renderer, messages, false);
  const std::size_t reply = last.place_of_content(1);
  if (reply == kNowhere || !markers_in(std::string_view(last.text()).substr(reply), tokenizer).empty()) {
    return marker_after_reply(last, tokenizer);
  }
  // Where nothing closes a reply, the start of the user's turn does.
  messages.push_back(messages.front());
  return marker_after_reply(probe(renderer, messages), tokenizer);
}

}  // namespace

TemplateTraits probe_template(const Renderer& renderer, std::string_view source, const Tokenizer& tokenizer) {
  TemplateTraits traits;
  probe_roles(renderer, source, traits);
  probe_calls(renderer, traits);
  traits.end_of_turn = probe_end_of_turn(renderer, tokenizer);

  // The source does not spell a marker that is put together from a role's name.
  std::string written(source);
  written += round_trip(renderer, traits.form, 1).text();
  for (const char* role : {"system", "developer"}) written += probe(renderer, turns_of({role, "user"})).text();
  written += probe(renderer, turns_of({"user", "assistant", "user"})).text();
  traits.markers = markers_in(written, tokenizer);
  std::ranges::sort(traits.markers);
  traits.markers.erase(std::unique(traits.markers.begin(), traits.markers.end()), traits.markers.end());
  return traits;
}

Loss find_loss(const Renderer& renderer, const Conversation& conversation) {
  const Outline outline(renderer, conversation);
  if (outline.is_refused()) return {};  // It minds what the texts say, so tags tell nothing.
  Loss loss = outline.loss();
  if (conversation.tools.empty()) loss.has_tools = false;
  return loss;
}

}  // namespace unspool::text
