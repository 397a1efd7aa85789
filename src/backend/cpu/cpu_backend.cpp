#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "backend/cache_budget.h"
#include "backend/checks.h"
#include "backend/cpu/attention_stage.h"
#include "backend/cpu/chooser.h"
#include "backend/cpu/dense_stages.h"
#include "backend/cpu/host_limits.h"
#include "backend/cpu/region.h"
#include "base/fail.h"
#include "program/memory_plan.h"

namespace unspool::cpu {
namespace {

constexpr int kMaxThreads = 1024;
/// Logits are made and used up this many rows at a time.
constexpr int kLogitRows = 8 * kTileRows;

Kernels kernels_for(std::string_view tier) {
  std::string names;
  for (const Kernels& kernels : supported_kernels()) {
    if (tier.empty() || tier == kernels.tier) return kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels.tier);
  }
  refuse("UNSPOOL_CPU_TIER is \"{}\", but this build on this processor has only: {}", tier, names);
}

/// Long steps use each weight more often. Short ones let a cancellation, or another request, in sooner.
int default_step_tokens(std::size_t parameters, int threads) {
  constexpr std::size_t kProductsInASecond = 40'000'000'000;
  const std::size_t in_a_second = kProductsInASecond * threads / parameters;
  return static_cast<int>(std::clamp<std::size_t>(in_a_second / kTileRows * kTileRows, kLogitRows, kLinearRows));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, const Program& program, const BackendOptions& options)
      : machine_(kernels, options.threads > 0 ? options.threads : usable_cores()),
        weights_(options.dtype, kernels.panel_width),
        limits_{program.vocabulary(), options.context},
        choosable_tokens_(options.choosable_tokens),
        slots_(options.max_batch) {
    const Plan plan = fuse(program);
    bind_stages(plan);

    const int threads = machine_.pool.size();
    const DType dtype = options.dtype.value_or(program.stored_type);
    const int usual_tokens = default_step_tokens(weights_.bytes() / size_of(dtype), threads);
    capacity_.page_tokens = kPageTokens;
    capacity_.step_tokens = options.step_tokens > 0 ? options.step_tokens : std::max(usual_tokens, options.max_batch);
    capacity_.step_picks = std::max(capacity_.step_tokens, options.max_batch);
    capacity_.slots = options.max_batch;

    const MemoryPlan memory = plan_memory(plan, value_bytes());
    const std::size_t page_bytes = machine_.page_floats * sizeof(float);
    info_ = {.device = "cpu",
             .detail = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s"),
             .tier = std::string(kernels.tier),
             .dtype = dtype,
             .weight_bytes = weights_.bytes(),
             .workspace_bytes = round_up(memory.bytes, kCacheLineBytes) + scratch_floats() * sizeof(float)};
    capacity_.pages = cache_pages({.device = info_.device,
                                   .available_bytes = memory_to_use(),
                                   .weight_bytes = info_.weight_bytes,
                                   .workspace_bytes = info_.workspace_bytes,
                                   .page_tokens = kPageTokens,
                                   .page_bytes = page_bytes},
                                  options);
    info_.cache_bytes = capacity_.pages * page_bytes;

    machine_.cache = cache_.emplace(info_.cache_bytes, "cache").floats();
    std::byte* workspace = workspace_.emplace(info_.workspace_bytes, "workspace").data();
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      machine_.values.push_back(
          {reinterpret_cast<float*>(workspace + memory.offsets[i]), stride_for(shapes_[i].width)});
    }
    machine_.scratch = reinterpret_cast<float*>(workspace + round_up(memory.bytes, kCacheLineBytes));
    weights_.pack(machine_.pool);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    if (choices_) fail("a step was submitted before the last one was collected");
    check_step(step, capacity_, limits_);
    for (const PageCopy& copy : step.copies) {
      if (copy.from != copy.to) std::copy_n(page(copy.from), machine_.page_floats, page(copy.to));
    }
    lay_out(step);
    for (std::size_t i = 0; i + 1 < stages_.size(); ++i) {
      const int rows = machine_.batch.count(shapes_[i].rows);
      if (rows > 0) stages_[i]->run(machine_, {0, rows, machine_.values[i]});
    }
    choices_ = answer_picks();
  }

  std::vector<Choice> collect() override {
    if (!choices_) fail("there is no step to collect");
    std::vector<Choice> choices = std::move(*choices_);
    choices_.reset();
    return choices;
  }

 private:
  /// Leaves some for the rest of the process, and for the machine.
  static std::size_t memory_to_use() {
    const std::size_t available = available_memory().value_or(std::numeric_limits<std::size_t>::max());
    return available - std::min(available / 20, std::size_t{1} << 30);
  }

  void bind_stages(const Plan& plan) {
    shapes_ = plan.values;
    for (const fused::Stage& stage : plan.stages) {
      const auto bind = [&]<class Fused>(const Fused& fused) {
        if constexpr (std::is_same_v<Fused, fused::SelfAttention>) {
          return make_stage(fused, weights_, machine_);
        } else if constexpr (std::is_same_v<Fused, fused::PickRows>) {
          return make_stage(fused, shapes_[fused.input].width);
        } else {
          return make_stage(fused, weights_);
        }
      };
      stages_.push_back(std::visit(bind, stage));
    }
  }

  int logit_rows() const { return std::min(kLogitRows, capacity_.step_picks); }

  std::vector<std::size_t> value_bytes() const {
    std::vector<std::size_t> bytes;
    for (const ValueShape& shape : shapes_) {
      const int rows = shape.rows == Rows::kTokens ? capacity_.step_tokens : capacity_.step_picks;
      bytes.push_back(sizeof(float) * stride_for(shape.width) * (&shape == &shapes_.back() ? logit_rows() : rows));
    }
    return bytes;
  }

  std::size_t scratch_floats() const {
    std::size_t floats = stride_for(limits_.vocabulary) * std::min(logit_rows(), machine_.pool.size());
    for (const auto& stage : stages_) {
      floats = std::max(floats, stage->scratch_floats(capacity_.step_tokens, machine_.pool.size()));
    }
    return floats;
  }

  float* page(int index) const { return machine_.cache + machine_.page_floats * index; }

  void lay_out(const Step& step) {
    Batch& batch = machine_.batch = {};
    for (const Span& span : step.spans) {
      const int first_row = batch.count(Rows::kTokens);
      for (int i = 0; i < std::ssize(span.tokens); ++i) {
        batch.tokens.push_back(i == 0 && span.first_token_slot ? slots_[*span.first_token_slot] : span.tokens[i]);
        batch.positions.push_back(span.position + i);
        batch.spans.push_back(&span);
      }
      for (const Pick& pick : span.picks) {
        batch.picks.push_back(&pick);
        batch.picked_rows.push_back(first_row + pick.offset);
      }
    }
  }

  /// Runs the last stage, and chooses from its logits.
  std::vector<Choice> answer_picks() {
    const int picks = machine_.batch.count(Rows::kPicked);
    const MatrixView logits = machine_.values.back();
    const MatrixView scratch{machine_.scratch, logits.stride};
    std::vector<Choice> choices(picks);
    for (int first = 0; first < picks; first += logit_rows()) {
      const int count = std::min(logit_rows(), picks - first);
      stages_.back()->run(machine_, {first, count, logits});
      machine_.pool.run(count, 1, [&](Share share) {
        // There is scratch for each thread or for each row, whichever are fewer.
        const int owner = machine_.pool.size() < logit_rows() ? share.thread : share.begin;
        const Chooser chooser{machine_.kernels, choosable_tokens_, scratch.row(owner)};
        for (int i = share.begin; i < share.end; ++i) {
          const Pick& pick = *machine_.batch.picks[first + i];
          choices[first + i] = chooser.choose(std::span(logits.row(i), limits_.vocabulary), pick);
          if (pick.slot) slots_[*pick.slot] = choices[first + i].token;
        }
      });
    }
    return choices;
  }

  Machine machine_;
  WeightStore weights_;
  StepLimits limits_;
  int choosable_tokens_;
  std::vector<TokenId> slots_;
  std::vector<ValueShape> shapes_;
  std::vector<std::unique_ptr<Stage>> stages_;
  Capacity capacity_;
  BackendInfo info_;
  std::optional<Region> cache_;
  std::optional<Region> workspace_;
  std::optional<std::vector<Choice>> choices_;
};

}  // namespace

std::unique_ptr<Backend> make_backend_on(std::string_view tier, const Program& program, const BackendOptions& options) {
  check_options(options, program);
  if (options.threads > kMaxThreads) {
    refuse_param("threads", "threads must be at most {}, not {}", kMaxThreads, options.threads);
  }
  return std::make_unique<CpuBackend>(kernels_for(tier), program, options);
}

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options) {
  const char* tier = std::getenv("UNSPOOL_CPU_TIER");  // NOLINT(concurrency-mt-unsafe)
  return make_backend_on(tier == nullptr ? "" : tier, program, options);
}

}  // namespace unspool::cpu
