#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <utility>

#include "backend/checks.h"
#include "backend/kv_cache_budget.h"
#include "backend/reference/interpreter.h"
#include "backend/sampling/sampler.h"
#include "backend/step_memory.h"
#include "base/fail.h"

namespace unspool::reference {
namespace {

constexpr int kDefaultStepTokens = 256;
/// Fewer than a step's tokens, and more than one step in flight, as on a GPU: callers under test then meet both limits.
constexpr int kStepPicks = 64;
constexpr int kStepsInFlight = 2;

Capacity capacity_for(const Interpreter& interpreter, const Program& program, const BackendOptions& options) {
  int step_tokens = options.step_tokens > 0 ? options.step_tokens : std::max(kDefaultStepTokens, options.max_batch);
  if (program.has_encoder()) step_tokens = std::max({step_tokens, options.context, options.max_batch});
  const int window = CacheGroups(program, options.context).window;
  const KvCacheSize size = size_kv_cache({.device = "cpu",
                                          .available_bytes = std::numeric_limits<std::size_t>::max(),
                                          .weight_bytes = interpreter.weight_bytes(),
                                          .page_tokens = kPageTokens,
                                          .page_bytes = interpreter.page_floats() * sizeof(float),
                                          .has_encoder = program.has_encoder(),
                                          .window = window,
                                          .window_page_bytes = interpreter.window_page_floats() * sizeof(float),
                                          .state_bytes = interpreter.state_floats() * sizeof(float),
                                          .step_tokens = step_tokens},
                                         options);
  return {.page_tokens = kPageTokens,
          .pages = size.pages,
          .step_tokens = step_tokens,
          .step_picks = std::max(kStepPicks, options.max_batch),
          .slots = options.max_batch,
          .steps_in_flight = kStepsInFlight,
          .window = window,
          .window_pages = size.window_pages,
          .states = size.states,
          .short_context = program.short_context};
}

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend(const Program& program, const BackendOptions& options)
      : interpreter_(program, CacheGroups(program, options.context), options.dtype, options.quantisation),
        limits_(step_limits(program, options)),
        choosable_tokens_(options.choosable_tokens),
        capacity_(capacity_for(interpreter_, program, options)),
        info_{.device = "cpu",
              .detail = "1 thread",
              .tier = "reference",
              .dtype = options.dtype.value_or(program.stored_type),
              .weight_bytes = interpreter_.weight_bytes(),
              .cache_bytes = sizeof(float) * (capacity_.pages * interpreter_.page_floats() +
                                              capacity_.window_pages * interpreter_.window_page_floats() +
                                              capacity_.states * interpreter_.state_floats())},
        cache_{{capacity_.pages, interpreter_.page_floats()},
               {capacity_.window_pages, interpreter_.window_page_floats()},
               {capacity_.states, interpreter_.state_floats()},
               options.fp8_cache},
        memory_(capacity_) {}

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    if (std::ssize(finished_) == kStepsInFlight) fail("submit: {} steps are already in flight", kStepsInFlight);
    check_step(step, capacity_, limits_);
    const Step& plain = memory_.begin(step);
    cache_.full.copy(plain.copies);
    cache_.window.copy(plain.window_copies);
    cache_.states.copy(plain.state_copies);
    for (const Source& source : plain.sources) interpreter_.encode(source, cache_);
    std::vector<Choice> choices;
    inputs_ = step.inputs;
    outputs_ = step.outputs;
    for (const Span& span : plain.spans) run(span, choices);
    memory_.finish(choices);
    finished_.push_back(std::move(choices));
  }

  std::vector<Choice> collect() override {
    if (finished_.empty()) fail("collect: no step is in flight");
    std::vector<Choice> choices = std::move(finished_.front());
    finished_.pop_front();
    return choices;
  }

 private:
  /// Appends a choice for each of the span's picks.
  void run(const Span& span, std::vector<Choice>& choices) {
    const std::size_t first = choices.size();
    choices.resize(first + span.picks.size());
    for (int offset = 0; offset < std::ssize(span.tokens); ++offset) {
      const std::vector<Row> values = interpreter_.trace(span, offset, cache_, inputs_);
      inputs_ = inputs_.subspan(limits_.input_width);
      for (const ValueId value : interpreter_.outputs().exported) {
        if (outputs_.empty()) break;
        std::ranges::copy(values[value], outputs_.begin());
        outputs_ = outputs_.subspan(values[value].size());
      }
      for (std::size_t i = first; i < choices.size(); ++i) {
        const SampleTask& task = memory_.tasks()[i];
        if (task.pick->offset == offset) choices[i] = choose_plainly(values.back(), task, choosable_tokens_);
      }
    }
  }

  Interpreter interpreter_;
  StepLimits limits_;
  int choosable_tokens_;
  Capacity capacity_;
  BackendInfo info_;
  KvCache cache_;
  StepMemory memory_;
  std::deque<std::vector<Choice>> finished_;
  /// Of the running step, from the next token's row on.
  std::span<const float> inputs_;
  std::span<float> outputs_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options) {
  check_options(options, program);
  return std::make_unique<ReferenceBackend>(program, options);
}

}  // namespace unspool::reference
