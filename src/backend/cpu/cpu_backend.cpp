#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "backend/checks.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/setup.h"
#include "backend/cpu/system/region.h"
#include "backend/kv_cache_budget.h"
#include "backend/step_memory.h"
#include "base/fail.h"
#include "program/memory_plan.h"
#include "program/weight_counts.h"

namespace unspool::cpu {
namespace {

/// Logits are made and used up this many rows at a time.
constexpr int kLogitRows = 11 * kTileRows;
/// A SimdSampler's scratch, and the spare row of its rules.
constexpr int kSamplerRows = 2;

/// Long steps use each weight more often. Short ones let a cancellation, or another request, in sooner. A token uses
/// only some experts, so with those both limits grow until a weight is used as often as in a dense model.
int default_step_tokens(std::size_t parameters, const WeightCounts& counts, int threads) {
  constexpr std::size_t kProductsInASecond = 40'000'000'000;
  constexpr int kFewestTokens = 8 * kTileRows;
  constexpr int kMostTokens = 4 * kLinearRows;
  const auto idle = static_cast<std::size_t>(counts.routed - counts.chosen);
  // Experts may share their weights, which then count once.
  const std::size_t active = idle < parameters ? parameters - idle : parameters;
  const auto limit = [&](std::size_t dense) { return std::min<std::size_t>(dense * parameters / active, kMostTokens); };
  const std::size_t tokens =
      std::clamp(kProductsInASecond * threads / active, limit(kFewestTokens), limit(kLinearRows));
  return static_cast<int>(tokens / kTileRows * kTileRows);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, const Program& program, const Plan& plan, const BackendOptions& options)
      : machine_(kernels, threads_for(options), plan, CacheGroups(program, options.context)),
        weights_(plan, options.dtype, options.quantisation, kernels),
        limits_(step_limits(program, options)),
        choosable_tokens_(options.choosable_tokens),
        memory_(Capacity{}) {
    bind_stages(plan);

    const int threads = machine_.pool.size();
    const DType dtype = options.dtype.value_or(program.stored_type);
    // The same with any quantisation, so that advice on what would fit knows the workspace.
    const int usual_tokens = default_step_tokens(weights_.parameters(), count_weights(program), threads);
    capacity_.page_tokens = kPageTokens;
    capacity_.step_tokens = options.step_tokens > 0 ? options.step_tokens : std::max(usual_tokens, options.max_batch);
    if (program.has_encoder())
      capacity_.step_tokens = std::max({capacity_.step_tokens, options.context, options.max_batch});
    capacity_.step_picks = std::max(capacity_.step_tokens, options.max_batch);
    capacity_.slots = options.max_batch;
    capacity_.window = CacheGroups(program, options.context).window;
    capacity_.short_context = program.short_context;

    places_ = place_values(plan);
    scratch_start_ = round_up(places_.bytes, kCacheLineBytes);
    blocks_start_ = scratch_start_ + scratch_floats() * sizeof(float);
    info_ = {.device = "cpu",
             .detail = describe_threads(machine_, weights_),
             .tier = std::string(kernels.tier),
             .dtype = dtype,
             .weight_bytes = weights_.bytes(),
             .workspace_bytes = blocks_start_ + (weights_.has_integer_products() ? block_bytes() : 0)};
  }

  KvCacheBudget budget() const {
    return {.device = info_.device,
            .available_bytes = memory_to_use(),
            .weight_bytes = info_.weight_bytes,
            .workspace_bytes = info_.workspace_bytes,
            .page_tokens = kPageTokens,
            .page_bytes = machine_.cache.page_bytes(),
            .has_encoder = limits_.source_vocabulary > 0,
            .window = capacity_.window,
            .window_page_bytes = machine_.cache.window_page_bytes(),
            .state_bytes = machine_.cache.state_bytes(),
            .step_tokens = capacity_.step_tokens};
  }

  /// The plan must still be there.
  void load(const BackendOptions& options) {
    KvCacheBudget needs = budget();
    needs.quantised_weight_bytes = [&](Quantisation other) {
      return weights_.bytes_with(other) + (weights_.has_integer_products() ? 0 : block_bytes());
    };
    const KvCacheSize cache = size_kv_cache(needs, options);
    capacity_.pages = cache.pages;
    capacity_.window_pages = cache.window_pages;
    capacity_.states = cache.states;
    info_.cache_bytes = cache.bytes;
    memory_ = StepMemory(capacity_);

    machine_.cache.reserve(cache);
    std::byte* workspace = workspace_.emplace(info_.workspace_bytes, "workspace").data();
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      machine_.values.push_back(
          {reinterpret_cast<float*>(workspace + places_.offsets[i]), stride_for(shapes_[i].width)});
    }
    machine_.scratch = reinterpret_cast<float*>(workspace + scratch_start_);
    machine_.quantised_input = workspace + blocks_start_;
    weights_.pack(machine_.pool);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    if (choices_) fail("a step was submitted before the last one was collected");
    check_step(step, capacity_, limits_);
    const Step& plain = memory_.begin(step);
    machine_.cache.copy(step, plain, machine_.pool);
    machine_.batch = Batch::of(plain.sources);
    run_pass(encoder_);
    machine_.batch = Batch::of(plain.spans);
    machine_.batch.inputs = step.inputs;
    machine_.batch.outputs = step.outputs;
    run_pass(decoder_);
    std::vector<Choice> choices = sample_picks();
    memory_.finish(choices);
    choices_ = std::move(choices);
  }

  std::vector<Choice> collect() override {
    if (!choices_) fail("there is no step to collect");
    std::vector<Choice> choices = std::move(*choices_);
    choices_.reset();
    return choices;
  }

 private:
  void bind_stages(const Plan& plan) {
    shapes_ = plan.values;
    stages_ = make_stages(plan, weights_);
    for (ValueId value = 0; value < std::ssize(shapes_); ++value) {
      const bool is_pick = std::holds_alternative<fused::PickRows>(plan.stages[value]);
      const Rows rows = shapes_[value].rows;
      (rows == Rows::kSource ? encoder_ : rows == Rows::kTokens || is_pick ? decoder_ : tail_).push_back(value);
      if (is_pick) picks_.push_back(value);
    }
  }

  std::size_t block_bytes() const { return QuantisedRows::row_bytes(weights_.depth()) * capacity_.step_picks; }
  int logit_rows() const { return std::min(kLogitRows, capacity_.step_picks); }

  /// The tail runs once the passes are done, so it takes the same memory. Only the picked rows outlast both.
  MemoryPlan place_values(const Plan& plan) const {
    const auto bytes_of = [&](ValueId value, int rows) {
      return sizeof(float) * stride_for(shapes_[value].width) * rows;
    };
    std::vector<std::size_t> in_passes(shapes_.size());
    std::vector<std::size_t> in_tail(shapes_.size());
    for (ValueId value = 0; value < std::ssize(shapes_); ++value) {
      if (shapes_[value].rows != Rows::kPicked) in_passes[value] = bytes_of(value, capacity_.step_tokens);
    }
    for (const ValueId value : tail_) in_tail[value] = bytes_of(value, logit_rows());

    MemoryPlan memory = plan_memory(plan, in_passes);
    const MemoryPlan tail = plan_memory(plan, in_tail);
    for (const ValueId value : tail_) memory.offsets[value] = tail.offsets[value];
    memory.bytes = std::max(memory.bytes, tail.bytes);
    for (const ValueId value : picks_) {
      memory.offsets[value] = std::exchange(memory.bytes, memory.bytes + bytes_of(value, capacity_.step_picks));
    }
    return memory;
  }

  std::size_t scratch_floats() const {
    std::size_t floats = kSamplerRows * stride_for(limits_.vocabulary) * std::min(logit_rows(), machine_.pool.size());
    for (const auto& stage : stages_) {
      floats = std::max(floats, stage->scratch_floats(capacity_.step_tokens, machine_.pool.size()));
    }
    return floats;
  }

  void run_stage(ValueId value, int rows) {
    if (rows > 0) stages_[value]->run(machine_, {rows, shapes_[value].width, machine_.values[value]});
  }

  void run_pass(const std::vector<ValueId>& values) {
    for (const ValueId value : values) run_stage(value, machine_.batch.count(shapes_[value].rows));
  }

  /// Runs the tail on a round of the picks at a time, and chooses from its logits.
  std::vector<Choice> sample_picks() {
    const std::span<const SampleTask> tasks = memory_.tasks();
    const auto picks = static_cast<int>(tasks.size());
    const MatrixView scratch{machine_.scratch, stride_for(limits_.vocabulary)};
    std::vector<MatrixView> all_picked(picks_.size());
    std::ranges::transform(picks_, all_picked.begin(), [&](ValueId value) { return machine_.values[value]; });
    const auto whole = [&](float* row) { return std::span(row, limits_.vocabulary); };
    std::vector<Choice> choices(picks);
    for (int first = 0, count = 0; first < picks; first += count) {
      // Each round reads all of the layer's weights, so none should be left with only a few rows.
      const int left = picks - first;
      count = std::min({left, logit_rows(), round_up(ceil_div(left, ceil_div(left, logit_rows())), kTileRows)});
      for (std::size_t i = 0; i < picks_.size(); ++i) machine_.values[picks_[i]] = all_picked[i].from_row(first);
      for (const ValueId value : tail_) run_stage(value, count);
      const MatrixView logits = machine_.values.back();
      machine_.pool.run(count, 1, [&](Share share) {
        // There is scratch for each thread or for each row, whichever are fewer.
        const int owner = machine_.pool.size() < logit_rows() ? share.thread : share.begin;
        const MatrixView own = scratch.from_row(kSamplerRows * owner);
        const SimdSampler sampler(machine_.kernels, choosable_tokens_, own.row(0));
        for (int i = share.begin; i < share.end; ++i) {
          choices[first + i] = sampler.choose(whole(logits.row(i)), tasks[first + i], whole(own.row(1)));
        }
      });
    }
    for (std::size_t i = 0; i < picks_.size(); ++i) machine_.values[picks_[i]] = all_picked[i];
    return choices;
  }

  Machine machine_;
  WeightStore weights_;
  StepLimits limits_;
  int choosable_tokens_;
  StepMemory memory_;
  std::vector<ValueShape> shapes_;
  std::vector<std::unique_ptr<Stage>> stages_;
  /// Each stage is in one of these. The tail is all that follows from picked rows, such as the output layer.
  std::vector<ValueId> encoder_;
  std::vector<ValueId> decoder_;
  std::vector<ValueId> tail_;
  /// The decoder's PickRows stages.
  std::vector<ValueId> picks_;
  Capacity capacity_;
  BackendInfo info_;
  /// The workspace holds the values, then scratch, and then a product's quantised input.
  MemoryPlan places_;
  std::size_t scratch_start_ = 0;
  std::size_t blocks_start_ = 0;
  std::optional<Region> workspace_;
  std::optional<std::vector<Choice>> choices_;
};

}  // namespace

std::unique_ptr<Backend> make_backend_on(std::string_view tier, const Program& program, const BackendOptions& options) {
  check_options(options, program);
  const Plan plan = fuse(program);
  auto backend = std::make_unique<CpuBackend>(kernels_for(tier), program, plan, options);
  backend->load(options);
  return backend;
}

KvCacheBudget measure(const Program& program, const BackendOptions& options) {
  check_options(options, program);
  const Plan plan = fuse(program);
  return CpuBackend(kernels_for(wanted_tier()), program, plan, options).budget();
}

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options) {
  return make_backend_on(wanted_tier(), program, options);
}

}  // namespace unspool::cpu
