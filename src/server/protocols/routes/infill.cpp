// llama.cpp's /infill, as llama.vim and llama.vscode use it.

#include <algorithm>
#include <chrono>
#include <utility>

#include "prompt/cut_points.h"
#include "request/sampling_fields.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/indented_text.h"

namespace unspool::server {
namespace {

// The plug-ins send filters and no temperature. One suggestion should be a likely one, and several should differ.
constexpr int kInfillTokens = 128;
constexpr double kOneSuggestionTemperature = 0.2;
constexpr double kAlternativesTemperature = 0.8;

struct InfillShape {
  std::size_t indent = 0;
  /// 0 is none.
  double time_limit_ms = 0;
  bool stream = false;
  /// Empty for all.
  std::vector<std::string> fields;
};

struct Suggestion {
  IndentedText lines;
  std::size_t sent = 0;
  int tokens = 0;
  bool ended = false;
};

/// Writes a reply of two levels, or only what response_fields names: "timings/prompt_n" is then a key of its own.
class FilteredReply {
 public:
  FilteredReply(JsonWriter& json, const std::vector<std::string>& fields) : json_(json), fields_(fields) {}

  template <class Value>
  void field(std::string_view name, const Value& value) {
    if (!group_.empty()) {
      JsonWriter(members_ += members_.empty() ? "{" : ",").field(name, value);
      if (const std::string path = group_ + '/' + std::string(name); names(path)) json_.field(path, value);
    } else if (fields_.empty() || names(name)) {
      json_.field(name, value);
    }
  }

  template <class Write>
  void group(std::string_view name, const Write& write) {
    group_ = name;
    write();
    if (fields_.empty() || names(name)) json_.key(name).raw(members_ + '}');
    group_.clear();
    members_.clear();
  }

 private:
  bool names(std::string_view path) const { return std::ranges::find(fields_, path) != fields_.end(); }

  JsonWriter& json_;
  const std::vector<std::string>& fields_;
  std::string group_;
  std::string members_;
};

class InfillResponder final : public Responder {
 public:
  InfillResponder(const Host& host, InfillShape shape) : host_(host), shape_(std::move(shape)) {}

  void begin(int /*index*/, const Request& /*request*/, Result head, int choices) override {
    truncated_ = head.truncated_tokens > 0;
    prompt_ms_ = head.timings.first_token_ms > 0 ? head.timings.first_token_ms : head.timings.total_ms;
    suggestions_.assign(choices, {IndentedText(shape_.indent)});
  }

  bool add(int /*index*/, const Event& event, std::string& body) override {
    Suggestion& suggestion = suggestions_[event.choice];
    if (!suggestion.ended) {
      suggestion.lines.add(event.delta.text);
      suggestion.tokens += static_cast<int>(event.delta.token_ids.size());
      const bool late = shape_.time_limit_ms > 0 && predicted_ms() > shape_.time_limit_ms;
      suggestion.ended = event.delta.finish_reason != FinishReason::kUnfinished || suggestion.lines.cut() ||
                         (late && suggestion.lines.has_newline());
      if (shape_.stream && suggestion.lines.settled() > suggestion.sent) {
        write_event(body, [&](JsonWriter& json) {
          json.begin_object()
              .field("index", event.choice)
              .field("content", take(suggestion, suggestion.lines.settled()));
          json.field("stop", false).end_object();
        });
      }
    }
    return !std::ranges::all_of(suggestions_, &Suggestion::ended);
  }

  void end(const Usage& usage, std::string& body) override {
    if (shape_.stream) {
      for (std::size_t i = 0; i < suggestions_.size(); ++i) {
        write_event(body, [&](JsonWriter& json) { write_suggestion(json, i, usage); });
      }
      return;
    }
    JsonWriter json(body);
    if (suggestions_.size() > 1) json.begin_array();
    for (std::size_t i = 0; i < suggestions_.size(); ++i) write_suggestion(json, i, usage);
    if (suggestions_.size() > 1) json.end_array();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::string take(Suggestion& suggestion, std::size_t end) {
    const std::size_t begin = std::exchange(suggestion.sent, end);
    return suggestion.lines.text().substr(begin, end - begin);
  }

  static void write_speed(FilteredReply& reply, const std::string& phase, std::int64_t tokens, double ms) {
    const auto count = static_cast<double>(tokens);
    reply.field(phase + "_n", tokens);
    reply.field(phase + "_ms", ms);
    reply.field(phase + "_per_token_ms", tokens > 0 ? ms / count : 0.0);
    reply.field(phase + "_per_second", ms > 0 ? 1000 * count / ms : 0.0);
  }

  double predicted_ms() const {
    return std::max(0.0, std::chrono::duration<double, std::milli>(Clock::now() - started_).count() - prompt_ms_);
  }

  void write_suggestion(JsonWriter& json, std::size_t index, const Usage& usage) {
    Suggestion& suggestion = suggestions_[index];
    FilteredReply reply(json.begin_object(), shape_.fields);
    reply.field("index", index);
    reply.field("content", take(suggestion, suggestion.lines.text().size()));
    reply.field("stop", true);
    reply.field("model", host_.options.model_name);
    reply.field("truncated", truncated_);
    reply.field("tokens_evaluated", usage.prompt_tokens);
    reply.field("tokens_cached", usage.cached_tokens);
    reply.field("tokens_predicted", suggestion.tokens);
    reply.group("generation_settings", [&] { reply.field("n_ctx", host_.engine.info().context); });
    reply.group("timings", [&] {
      reply.field("cache_n", usage.cached_tokens);
      write_speed(reply, "prompt", usage.prompt_tokens - usage.cached_tokens, prompt_ms_);
      write_speed(reply, "predicted", suggestion.tokens, suggestion.tokens > 0 ? predicted_ms() : 0);
    });
    json.end_object();
  }

  const Host& host_;
  InfillShape shape_;
  Clock::time_point started_ = Clock::now();
  double prompt_ms_ = 0;
  bool truncated_ = false;
  std::vector<Suggestion> suggestions_;
};

Request infill_settings(const Host& host, const Body& body) {
  std::vector<std::string_view> left_out(kFieldsOfNoUseToEditors.begin(), kFieldsOfNoUseToEditors.end());
  if (body.has("samplers")) {
    const std::vector<std::string> samplers = body.texts("samplers");
    for (const RequestField& field : request_fields()) {
      if (is_filter(field.name) && std::ranges::count(samplers, field.name) == 0) left_out.push_back(field.name);
    }
  }
  host.check_choices("n", body.integer("n"));
  host.check_choices("n_cmpl", body.integer("n_cmpl"));
  Request request = body.request(host.options.defaults, left_out);
  // The count decides the reply's shape, so neither a flag nor the model may change it.
  request.n = body.integer(body.has("n_cmpl") ? "n_cmpl" : "n").value_or(1);
  if (const std::optional<int> tokens = body.integer("n_predict")) {
    request.max_tokens = *tokens < 0 ? host.engine.info().context : *tokens;
  }
  if (request.max_tokens == 0) {
    request.fill_cache = true;
    request.min_tokens.reset();
  }
  const double temperature = request.n > 1         ? kAlternativesTemperature
                             : has_filter(request) ? kOneSuggestionTemperature
                                                   : 0;
  RouteDefaults{kInfillTokens, temperature}.apply(request);
  return request;
}

/// The plug-ins send a window of 256 lines above the cursor, which slides at every Enter. Starting at a line that is
/// picked by its text, among the first 64, keeps the cached prompt of use.
std::string steady_window(std::string lines) {
  constexpr int kWindowLines = 256;
  constexpr int kSpareLines = 64;
  if (std::ranges::count(lines, '\n') < kWindowLines) return lines;
  std::size_t spare = 0;
  for (int line = 0; line < kSpareLines; ++line) spare = lines.find('\n', spare) + 1;
  return std::string(text::steady_tail(lines, lines.size() - spare, lines.size() - 1));
}

/// The newest chunks, as far as they take about half of the budget. A request that only fills the cache has no text
/// around the cursor, and would otherwise start with older chunks than the requests that follow it.
std::vector<ContextFile> newest_chunks(const Body& body, int budget) {
  constexpr std::size_t kHalfATokenInBytes = 2;
  std::vector<ContextFile> files;
  for (const Body& chunk : body.objects("input_extra")) files.push_back({chunk.text("filename"), chunk.text("text")});
  auto first = files.end();
  for (std::size_t bytes = 0; first != files.begin(); --first) {
    bytes += first[-1].name.size() + first[-1].text.size();
    if (bytes > kHalfATokenInBytes * budget) break;
  }
  files.erase(files.begin(), first);
  return files;
}

}  // namespace

Plan infill(const Host& host, const Body& body) {
  Request request = infill_settings(host, body);
  request.prompt = steady_window(body.text("input_prefix")) + body.text("prompt");
  request.suffix = body.text("input_suffix");
  const std::vector<ContextFile> chunks = newest_chunks(body, request.max_prompt_tokens.value_or(host.editor_context));
  request.files.insert(request.files.end(), chunks.begin(), chunks.end());
  host.add_editor_defaults(request);

  InfillShape shape{.indent = static_cast<std::size_t>(std::max(0, body.integer("n_indent").value_or(0))),
                    .time_limit_ms = body.number("t_max_predict_ms").value_or(0),
                    .stream = body.flag("stream"),
                    .fields = body.texts("response_fields")};
  Plan plan{.pace = shape.stream ? Plan::Pace::kStreamed : Plan::Pace::kWatched};
  plan.responder = std::make_unique<InfillResponder>(host, std::move(shape));
  plan.requests.push_back(std::move(request));
  return plan;
}

}  // namespace unspool::server
