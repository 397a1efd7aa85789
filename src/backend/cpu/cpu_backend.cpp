#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "backend/checks.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/stages/attention_stage.h"
#include "backend/cpu/stages/dense_stages.h"
#include "backend/cpu/system/host_limits.h"
#include "backend/cpu/system/region.h"
#include "backend/kv_cache_budget.h"
#include "backend/step_memory.h"
#include "base/fail.h"
#include "program/memory_plan.h"

namespace unspool::cpu {
namespace {

constexpr int kMaxThreads = 1024;
/// Logits are made and used up this many rows at a time.
constexpr int kLogitRows = 11 * kTileRows;
/// A SimdSampler's scratch, and the spare row of its rules.
constexpr int kSamplerRows = 2;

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
  constexpr int kFewestTokens = 8 * kTileRows;
  const std::size_t in_a_second = kProductsInASecond * threads / parameters;
  return static_cast<int>(std::clamp<std::size_t>(in_a_second / kTileRows * kTileRows, kFewestTokens, kLinearRows));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, const Program& program, const Plan& plan, const BackendOptions& options)
      : machine_(kernels, options.threads > 0 ? options.threads : usable_cores(), plan),
        weights_(plan, options.dtype, options.quantisation, kernels),
        limits_(step_limits(program, options)),
        choosable_tokens_(options.choosable_tokens),
        memory_({.page_tokens = kPageTokens, .slots = options.max_batch}) {
    bind_stages(plan);

    const int threads = machine_.pool.size();
    const DType dtype = options.dtype.value_or(program.stored_type);
    // The same with any quantisation, so that advice on what would fit knows the workspace.
    const int usual_tokens = default_step_tokens(weights_.parameters(), threads);
    capacity_.page_tokens = kPageTokens;
    capacity_.step_tokens = options.step_tokens > 0 ? options.step_tokens : std::max(usual_tokens, options.max_batch);
    if (program.has_encoder())
      capacity_.step_tokens = std::max({capacity_.step_tokens, options.context, options.max_batch});
    capacity_.step_picks = std::max(capacity_.step_tokens, options.max_batch);
    capacity_.slots = options.max_batch;

    const MemoryPlan memory = plan_memory(plan, value_bytes());
    const std::size_t page_bytes = machine_.cache.page_bytes();
    const std::size_t scratch_start = round_up(memory.bytes, kCacheLineBytes);
    const std::size_t blocks_start = scratch_start + scratch_floats() * sizeof(float);
    const std::size_t block_bytes = QuantisedRows::row_bytes(weights_.depth()) * capacity_.step_picks;
    const auto quantised_bytes = [&](Quantisation other) {
      return weights_.bytes_with(other) + (options.quantisation ? 0 : block_bytes);
    };
    info_ = {.device = "cpu",
             .detail = fmt::format("{} thread{}{}", threads, threads == 1 ? "" : "s",
                                   options.quantisation && kernels.vnni ? ", VNNI" : ""),
             .tier = std::string(kernels.tier),
             .dtype = dtype,
             .weight_bytes = weights_.bytes(),
             .workspace_bytes = blocks_start + (options.quantisation ? block_bytes : 0)};
    capacity_.pages = size_kv_cache({.device = info_.device,
                                     .available_bytes = memory_to_use(),
                                     .weight_bytes = info_.weight_bytes,
                                     .workspace_bytes = info_.workspace_bytes,
                                     .page_tokens = kPageTokens,
                                     .page_bytes = page_bytes,
                                     .has_encoder = program.has_encoder(),
                                     .quantised_weight_bytes = quantised_bytes},
                                    options)
                          .pages;
    info_.cache_bytes = capacity_.pages * page_bytes;

    machine_.cache.reserve(capacity_.pages);
    std::byte* workspace = workspace_.emplace(info_.workspace_bytes, "workspace").data();
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      machine_.values.push_back(
          {reinterpret_cast<float*>(workspace + memory.offsets[i]), stride_for(shapes_[i].width)});
    }
    machine_.scratch = reinterpret_cast<float*>(workspace + scratch_start);
    machine_.quantised_input = workspace + blocks_start;
    weights_.pack(machine_.pool);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    if (choices_) fail("a step was submitted before the last one was collected");
    check_step(step, capacity_, limits_);
    const Step& plain = memory_.begin(step);
    copy_pages(plain, step.copies.size());
    machine_.batch = Batch::of(plain.sources);
    run_stages(0, encoder_stages_);
    machine_.batch = Batch::of(plain.spans);
    run_stages(encoder_stages_, stages_.size() - 1);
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
  /// Leaves some for the rest of the process, and for the machine.
  static std::size_t memory_to_use() {
    const std::size_t available = available_memory().value_or(std::numeric_limits<std::size_t>::max());
    return available - std::min(available / 20, std::size_t{1} << 30);
  }

  void bind_stages(const Plan& plan) {
    shapes_ = plan.values;
    encoder_stages_ = std::ranges::count(shapes_, Rows::kSource, &ValueShape::rows);
    for (const fused::Stage& stage : plan.stages) {
      const auto bind = [&]<class Fused>(const Fused& fused) -> std::unique_ptr<Stage> {
        if constexpr (std::is_same_v<Fused, fused::PickRows>) {
          return make_stage(fused, shapes_[fused.input].width);
        } else if constexpr (requires { make_stage(fused, weights_); }) {
          return make_stage(fused, weights_);
        } else {
          fail("the CPU back end lacks a stage");
        }
      };
      stages_.push_back(std::visit(bind, stage));
    }
  }

  int logit_rows() const { return std::min(kLogitRows, capacity_.step_picks); }

  std::vector<std::size_t> value_bytes() const {
    std::vector<std::size_t> bytes;
    for (const ValueShape& shape : shapes_) {
      const int rows = shape.rows == Rows::kPicked ? capacity_.step_picks : capacity_.step_tokens;
      bytes.push_back(sizeof(float) * stride_for(shape.width) * (&shape == &shapes_.back() ? logit_rows() : rows));
    }
    return bytes;
  }

  std::size_t scratch_floats() const {
    std::size_t floats = kSamplerRows * stride_for(limits_.vocabulary) * std::min(logit_rows(), machine_.pool.size());
    for (const auto& stage : stages_) {
      floats = std::max(floats, stage->scratch_floats(capacity_.step_tokens, machine_.pool.size()));
    }
    return floats;
  }

  /// The first copies are of whole pages. The rest make a search's beams continue their parents, and need only the
  /// tokens before the beam's next.
  void copy_pages(const Step& step, std::size_t whole_pages) {
    const KvCache& cache = machine_.cache;
    std::unordered_map<int, int> tokens_in;
    if (step.copies.size() > whole_pages) {
      for (const Span& span : step.spans)
        tokens_in[span.pages[span.position / kPageTokens]] = span.position % kPageTokens;
    }
    machine_.pool.run(step.copies.empty() ? 0 : cache.layers(), 1, [&](Share share) {
      for (int layer = share.begin; layer < share.end; ++layer) {
        for (std::size_t i = 0; i < step.copies.size(); ++i) {
          const auto [from, to] = step.copies[i];
          if (from != to) cache.copy(from, to, layer, i < whole_pages ? kPageTokens : tokens_in.at(to));
        }
      }
    });
  }

  void run_stages(std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
      const int rows = machine_.batch.count(shapes_[i].rows);
      if (rows > 0) stages_[i]->run(machine_, {0, rows, machine_.values[i]});
    }
  }

  /// Runs the last stage, and chooses from its logits.
  std::vector<Choice> sample_picks() {
    const std::span<const SampleTask> tasks = memory_.tasks();
    const auto picks = static_cast<int>(tasks.size());
    const MatrixView logits = machine_.values.back();
    const MatrixView scratch{machine_.scratch, logits.stride};
    const auto whole = [&](float* row) { return std::span(row, limits_.vocabulary); };
    std::vector<Choice> choices(picks);
    for (int first = 0, count = 0; first < picks; first += count) {
      // Each round reads all of the layer's weights, so none should be left with only a few rows.
      const int left = picks - first;
      count = std::min({left, logit_rows(), round_up(ceil_div(left, ceil_div(left, logit_rows())), kTileRows)});
      stages_.back()->run(machine_, {first, count, logits});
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
    return choices;
  }

  Machine machine_;
  WeightStore weights_;
  StepLimits limits_;
  int choosable_tokens_;
  StepMemory memory_;
  std::vector<ValueShape> shapes_;
  std::vector<std::unique_ptr<Stage>> stages_;
  /// They come first.
  std::size_t encoder_stages_ = 0;
  Capacity capacity_;
  BackendInfo info_;
  std::optional<Region> workspace_;
  std::optional<std::vector<Choice>> choices_;
};

}  // namespace

std::unique_ptr<Backend> make_backend_on(std::string_view tier, const Program& program, const BackendOptions& options) {
  check_options(options, program);
  if (options.threads > kMaxThreads) {
    refuse_param("threads", "threads must be at most {}, not {}", kMaxThreads, options.threads);
  }
  return std::make_unique<CpuBackend>(kernels_for(tier), program, fuse(program), options);
}

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options) {
  const char* tier = std::getenv("UNSPOOL_CPU_TIER");  // NOLINT(concurrency-mt-unsafe)
  return make_backend_on(tier == nullptr ? "" : tier, program, options);
}

}  // namespace unspool::cpu
