// The completions of Tabby's editor plug-ins.

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "server/protocols/peer_fields.h"
#include "server/protocols/routes.h"

namespace unspool::server {
namespace {

constexpr RouteDefaults kTabbyDefaults{.max_tokens = 64, .temperature = 0};

/// The least important first, which is the opposite of the order within each list.
constexpr auto kSnippetLists = std::to_array<std::string_view>(
    {"relevant_snippets_from_recently_opened_files", "relevant_snippets_from_changed_files", "declarations"});

std::string with_line_ends(std::string_view text, std::string_view line_end) {
  std::string changed;
  changed.reserve(text.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n') {
      changed += line_end;
    } else if (!text.substr(i).starts_with("\r\n")) {
      changed += text[i];
    }
  }
  return changed;
}

class TabbyResponder final : public Responder {
 public:
  explicit TabbyResponder(bool crlf) : crlf_(crlf) {}

  void begin(int /*index*/, const Request& /*request*/, Result /*head*/, int choices) override {
    texts_.resize(choices);
  }

  bool add(int /*index*/, const Event& event, std::string& /*body*/) override {
    texts_[event.choice] += event.delta.text;
    return true;
  }

  void end(const Usage& /*usage*/, std::string& body) override {
    JsonWriter json(body);
    json.begin_object().field("id", new_completion_id()).key("choices").begin_array();
    for (std::size_t i = 0; i < texts_.size(); ++i) {
      json.begin_object().field("index", i).field("text", crlf_ ? with_line_ends(texts_[i], "\r\n") : texts_[i]);
      json.end_object();
    }
    json.end_array().end_object();
  }

 private:
  bool crlf_;
  std::vector<std::string> texts_;
};

}  // namespace

Plan tabby_completions(const Host& host, const Body& segments, const Body& body) {
  if (body.has("mode") && body.text("mode") != "standard") {
    refuse_param("mode", R"(mode can only be "standard": suggesting the next edit is not implemented)");
  }
  if (!segments.has("prefix")) refuse_param("segments.prefix", "segments.prefix is missing");
  const std::string prefix = segments.text("prefix");
  const std::string suffix = segments.text("suffix");

  Request request = read_request(host, body, Protocol::kTabby);
  request.prompt = with_line_ends(prefix, "\n");
  request.suffix = with_line_ends(suffix, "\n");
  if (segments.has("filepath")) request.filename = segments.text("filepath");
  for (const std::string_view list : kSnippetLists) {
    std::vector<Body> snippets = segments.objects(list);
    std::ranges::reverse(snippets);
    for (const Body& snippet : snippets) {
      request.files.push_back({snippet.text("filepath"), with_line_ends(snippet.text("body"), "\n")});
    }
  }
  kTabbyDefaults.apply(request);
  host.add_editor_defaults(body, request);

  const bool crlf = prefix.find("\r\n") != std::string::npos || suffix.find("\r\n") != std::string::npos;
  Plan plan{.responder = std::make_unique<TabbyResponder>(crlf)};
  plan.requests.push_back(std::move(request));
  return plan;
}

}  // namespace unspool::server
