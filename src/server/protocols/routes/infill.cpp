// llama.cpp's /infill, as llama.vim and llama.vscode use it.

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

#include "prompt/cut_points.h"
#include "request/sampling_fields.h"
#include "server/protocols/peer_fields.h"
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
  /// Whether something was left out that the engine does not count.
  bool truncated = false;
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
    truncated_ = shape_.truncated || head.truncated_tokens > 0;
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
  Request request = read_request(host, body, Protocol::kInfill);
  // The count decides the reply's shape, so neither a flag nor the model may change it.
  if (!body.has("n") && !body.has("n_cmpl")) request.n = 1;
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

/// How many of the oldest chunks to leave out. Where they cannot all fit, those that stay take half of the budget. A
/// request that only fills the cache has no text around the cursor, and would otherwise start with older chunks than
/// the requests that follow it. The newest always stays, for the engine to keep if it fits.
std::ptrdiff_t surplus_chunks(const Tokenizer& tokenizer, std::span<const ContextFile> chunks, std::size_t budget) {
  // Bounds the work. No text that is worth keeping has longer tokens.
  constexpr std::size_t kMostBytesPerToken = 16;
  constexpr std::size_t kMarkersPerChunk = 2;
  std::size_t tokens = 0;
  std::ptrdiff_t kept = 1;
  for (std::ptrdiff_t count = 1; count <= std::ssize(chunks); ++count) {
    const ContextFile& chunk = chunks.end()[-count];
    const std::string text = chunk.name + chunk.text;
    tokens += kMarkersPerChunk + (text.size() > kMostBytesPerToken * budget ? budget : tokenizer.encode(text).size());
    if (tokens > budget) return std::ssize(chunks) - kept;
    if (2 * tokens <= budget) kept = count;
  }
  return 0;
}

/// Whether a suffix says something, but the model's layout has no place for it.
bool loses_suffix(const Tokenizer& tokenizer, std::string_view suffix) {
  if (suffix.find_first_not_of(" \t\r\n") == std::string_view::npos) return false;
  const auto ids_with = [&](const char* text) {
    return tokenizer.encode_prompt({.prompt = "a", .suffix = text, .token_healing = false});
  };
  return ids_with("b") == ids_with("");
}

}  // namespace

Plan infill(const Host& host, const Body& body) {
  Request request = infill_settings(host, body);
  host.add_editor_defaults(body, request);
  const std::string above = body.text("input_prefix");
  const std::string window = request.truncate ? steady_window(above) : above;
  request.prompt = window + body.text("prompt");
  request.suffix = body.text("input_suffix");
  std::vector<ContextFile> chunks;
  for (const Body& chunk : body.objects("input_extra")) chunks.push_back({chunk.text("filename"), chunk.text("text")});
  const std::optional<Tokenizer>& tokenizer = host.engine.tokenizer();
  const int budget = std::min(request.max_prompt_tokens.value_or(host.editor_context), host.engine.info().context);
  const std::ptrdiff_t surplus = tokenizer && request.truncate ? surplus_chunks(*tokenizer, chunks, budget) : 0;
  request.files.insert(request.files.end(), chunks.begin() + surplus, chunks.end());

  InfillShape shape{.indent = static_cast<std::size_t>(std::max(0, body.integer("n_indent").value_or(0))),
                    .time_limit_ms = body.number("t_max_predict_ms").value_or(0),
                    .stream = body.flag("stream"),
                    .fields = body.texts("response_fields"),
                    .truncated = surplus > 0 || window.size() < above.size() ||
                                 (tokenizer && loses_suffix(*tokenizer, *request.suffix))};
  Plan plan{.pace = shape.stream ? Plan::Pace::kStreamed : Plan::Pace::kWatched};
  plan.responder = std::make_unique<InfillResponder>(host, std::move(shape));
  plan.requests.push_back(std::move(request));
  return plan;
}

}  // namespace unspool::server
