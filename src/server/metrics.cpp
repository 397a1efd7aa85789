#include "server/metrics.h"

#include <fmt/core.h>

#include <vector>

#include "base/utf8.h"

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

std::string model_label(std::string_view name) {
  std::string label = R"(model=")";
  while (!name.empty()) {
    const text::Utf8Sequence next = text::first_sequence(name);
    const std::string_view own = name.substr(0, next.size);
    if (own == "\"" || own == "\\") label += '\\';
    label += next.kind != text::Utf8Sequence::Kind::kCharacter ? text::kReplacementCharacter
             : own == "\n"                                     ? "\\n"
                                                               : own;
    name.remove_prefix(next.size);
  }
  return label + '"';
}

/// The families that each model has. Only where there are several does a label tell them apart.
class ModelFamilies {
 public:
  ModelFamilies(std::string& text, const std::vector<ModelGauges>& models)
      : text_(text), models_(models.empty() ? std::vector<ModelGauges>(1) : models) {}

  /// `read` gives a model's values by their label `state`, which may be empty.
  template <class Read>
  void print(std::string_view name, std::string_view help, Read read) const {
    Samples samples;
    for (const ModelGauges& model : models_) {
      for (const auto& [state, value] : read(model)) {
        std::string labels = models_.size() > 1 ? model_label(model.name) : "";
        if (!state.empty()) labels += fmt::format(R"({}state="{}")", labels.empty() ? "" : ",", state);
        samples.emplace_back(labels.empty() ? "" : '{' + labels + '}', value);
      }
    }
    print_family(text_, name, help, samples);
  }

  void print_count(std::string_view name, std::string_view help, std::int64_t EngineStats::*count) const {
    print(name, help, [&](const ModelGauges& model) { return Samples{{"", model.engine.*count}}; });
  }

  void print_pool(std::string_view name, std::string_view help, int EngineStats::*used, int EngineStats::*total) const {
    print(name, help, [&](const ModelGauges& model) {
      return Samples{{"used", model.engine.*used}, {"free", model.engine.*total - model.engine.*used}};
    });
  }

 private:
  std::string& text_;
  std::vector<ModelGauges> models_;
};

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

  Samples models;
  for (const ModelGauges& model : gauges.models) {
    models.emplace_back(fmt::format(R"({{{},task="{}"}})", model_label(model.name), model.task), 1);
  }

  std::string text;
  print_family(text, "ready", "1 while every model can take requests.", {{"", gauges.ready}});
  print_family(text, "model_info", "1 for each model that is loaded.", models);
  print_family(text, "requests_total", "Requests that ended. Status 499 is a client that left.", requests);
  print_family(text, "errors_total", "Requests that failed, also within a stream whose status was 200.", errors);
  print_family(text, "connections", "Open connections.", {{"", gauges.connections}});
  const ModelFamilies each(text, gauges.models);
  each.print("queued_prompts", "Prompts that wait or run.", [](const ModelGauges& model) {
    return Samples{{"", model.queued}};
  });
  each.print("sequences", "Sequences in the engine.", [](const ModelGauges& model) {
    return Samples{{"running", model.engine.running_sequences}, {"waiting", model.engine.waiting_sequences}};
  });
  each.print("pages", "Cache pages that sequences use, that only the prefix cache keeps, or that are free.",
             [](const ModelGauges& model) {
               const EngineStats& engine = model.engine;
               return Samples{{"used", engine.used_pages},
                              {"cached", engine.cached_pages},
                              {"free", engine.total_pages - engine.used_pages - engine.cached_pages}};
             });
  each.print_pool("window_pages", "Cache pages of the layers with a sliding window.", &EngineStats::used_window_pages,
                  &EngineStats::total_window_pages);
  each.print_pool("recurrent_states", "States of the recurrent layers.", &EngineStats::used_states,
                  &EngineStats::total_states);
  each.print_count("prompt_tokens_total", "Prompt tokens of the requests that started to run.",
                   &EngineStats::prompt_tokens);
  each.print_count("cached_tokens_total", "Prompt tokens that the prefix cache supplied.", &EngineStats::cached_tokens);
  each.print_count("generated_tokens_total", "Generated tokens.", &EngineStats::generated_tokens);
  each.print_count("computed_tokens_total", "Tokens that went through the model.", &EngineStats::computed_tokens);
  each.print_count("drafted_tokens_total", "Guessed tokens that went through the model.", &EngineStats::drafted_tokens);
  each.print_count("accepted_tokens_total", "Guessed tokens that became output.", &EngineStats::accepted_tokens);
  each.print_count("steps_total", "Steps of the engine.", &EngineStats::steps);
  each.print_count("preemptions_total", "Times that a sequence gave up its pages.", &EngineStats::preemptions);
  first_token_.print(text, "first_token_seconds", "From the end of a request to its first token.");
  total_.print(text, "completion_seconds", "From the end of a request to the end of its completion.");
  return text;
}

}  // namespace unspool::server
