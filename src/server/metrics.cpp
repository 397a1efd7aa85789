#include "server/metrics.h"

#include <fmt/core.h>

#include <vector>

namespace unspool::server {
namespace {

/// Each with its labels in braces, or none.
using Samples = std::vector<std::pair<std::string, std::int64_t>>;

void print_heading(std::string& text, std::string_view name, std::string_view type, std::string_view help) {
  text += fmt::format("# HELP unspool_{0} {1}\n# TYPE unspool_{0} {2}\n", name, help, type);
}

void print_family(std::string& text, std::string_view name, std::string_view help, const Samples& samples) {
  print_heading(text, name, name.ends_with("_total") ? "counter" : "gauge", help);
  for (const auto& [labels, value] : samples) text += fmt::format("unspool_{}{} {}\n", name, labels, value);
}

}  // namespace

void Histogram::add(double seconds) {
  for (std::size_t i = 0; i < kBounds.size(); ++i) at_most_[i] += seconds <= kBounds[i];
  ++count_;
  sum_ += seconds;
}

void Histogram::print(std::string& text, std::string_view name, std::string_view help) const {
  print_heading(text, name, "histogram", help);
  for (std::size_t i = 0; i < kBounds.size(); ++i) {
    text += fmt::format("unspool_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], at_most_[i]);
  }
  text += fmt::format("unspool_{0}_bucket{{le=\"+Inf\"}} {1}\nunspool_{0}_sum {2}\nunspool_{0}_count {1}\n", name,
                      count_, sum_);
}

void Metrics::add(const Summary& summary) {
  ++requests_[{summary.route, summary.status}];
  if (!summary.error_code.empty()) ++errors_[summary.error_code];
  if (summary.first_token_ms > 0) first_token_.add(summary.first_token_ms / 1000);
  if (summary.generates && summary.error_code.empty()) total_.add(summary.total_ms / 1000);
}

std::string Metrics::print(const Gauges& gauges) const {
  Samples requests, errors;
  for (const auto& [key, count] : requests_) {
    requests.emplace_back(fmt::format(R"({{route="{}",status="{}"}})", key.first, key.second), count);
  }
  for (const auto& [code, count] : errors_) errors.emplace_back(fmt::format(R"({{code="{}"}})", code), count);

  std::string text;
  const auto print_one = [&](std::string_view name, std::string_view help, std::int64_t value) {
    print_family(text, name, help, {{"", value}});
  };
  const EngineStats& engine = gauges.engine;
  print_one("ready", "1 while the model can take requests.", gauges.ready);
  print_family(text, "requests_total", "Requests that ended. Status 499 is a client that left.", requests);
  print_family(text, "errors_total", "Requests that failed, also within a stream whose status was 200.", errors);
  print_one("connections", "Open connections.", gauges.connections);
  print_one("queued_prompts", "Prompts that wait or run.", gauges.queued);
  print_family(
      text, "sequences", "Sequences in the engine.",
      {{R"({state="running"})", engine.running_sequences}, {R"({state="waiting"})", engine.waiting_sequences}});
  print_family(text, "pages", "Cache pages that sequences use, that only the prefix cache keeps, or that are free.",
               {{R"({state="used"})", engine.used_pages},
                {R"({state="cached"})", engine.cached_pages},
                {R"({state="free"})", engine.total_pages - engine.used_pages - engine.cached_pages}});
  const auto print_pool = [&](std::string_view name, std::string_view help, int used, int total) {
    print_family(text, name, help, {{R"({state="used"})", used}, {R"({state="free"})", total - used}});
  };
  print_pool("window_pages", "Cache pages of the layers with a sliding window.", engine.used_window_pages,
             engine.total_window_pages);
  print_pool("recurrent_states", "States of the recurrent layers.", engine.used_states, engine.total_states);
  print_one("prompt_tokens_total", "Prompt tokens of the requests that started to run.", engine.prompt_tokens);
  print_one("cached_tokens_total", "Prompt tokens that the prefix cache supplied.", engine.cached_tokens);
  print_one("generated_tokens_total", "Generated tokens.", engine.generated_tokens);
  print_one("computed_tokens_total", "Tokens that went through the model.", engine.computed_tokens);
  print_one("drafted_tokens_total", "Guessed tokens that went through the model.", engine.drafted_tokens);
  print_one("accepted_tokens_total", "Guessed tokens that became output.", engine.accepted_tokens);
  print_one("steps_total", "Steps of the engine.", engine.steps);
  print_one("preemptions_total", "Times that a sequence gave up its pages.", engine.preemptions);
  first_token_.print(text, "first_token_seconds", "From the end of a request to its first token.");
  total_.print(text, "completion_seconds", "From the end of a request to the end of its completion.");
  return text;
}

}  // namespace unspool::server
