// The CPU back end for pooled programs.

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/setup.h"
#include "backend/cpu/system/region.h"
#include "backend/kv_cache_budget.h"
#include "base/fail.h"
#include "program/memory_plan.h"
#include "program/weight_counts.h"

namespace unspool::cpu {
namespace {

/// About a tenth of a second's work, which is how long anything else waits for a step.
int best_pooling_tokens(const Program& program, int threads) {
  constexpr std::int64_t kProductsInAStep = 4'000'000'000;
  const std::int64_t tokens = kProductsInAStep * threads / std::max<std::int64_t>(count_weights(program).active(), 1);
  return static_cast<int>(std::clamp<std::int64_t>(tokens, kLinearRows, std::int64_t{8} * kLinearRows));
}

class CpuPooling final : public PoolingBackend {
 public:
  CpuPooling(const Program& program, const Plan& plan, const BackendOptions& options)
      : limits_(program, options),
        machine_(kernels_for(wanted_tier()), threads_for(options), plan, CacheGroups(program, options.context)),
        weights_(plan, options.dtype, options.quantisation, machine_.kernels),
        stages_(make_stages(plan, weights_)),
        shapes_(plan.values),
        short_context_(program.short_context),
        capacity_(PoolingCapacity::of(options, best_pooling_tokens(program, machine_.pool.size()), 1)),
        pages_(capacity_.pages(kPageTokens)) {
    std::iota(pages_.begin(), pages_.end(), 0);
    std::vector<std::size_t> value_bytes;
    std::size_t scratch_floats = 0;
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      const int rows = shapes_[i].rows == Rows::kPicked ? capacity_.texts : capacity_.step_tokens;
      value_bytes.push_back(sizeof(float) * stride_for(shapes_[i].width) * rows);
      scratch_floats = std::max(scratch_floats, stages_[i]->scratch_floats(rows, machine_.pool.size()));
    }
    const MemoryPlan memory = plan_memory(plan, value_bytes);
    const std::size_t codes_start = memory.bytes + scratch_floats * sizeof(float);
    const std::size_t code_bytes = weights_.has_integer_products() ? QuantisedRows::row_bytes(weights_.depth()) : 0;
    info_ = {.device = "cpu",
             .detail = describe_threads(machine_, weights_),
             .tier = std::string(machine_.kernels.tier),
             .dtype = options.dtype.value_or(program.stored_type),
             .weight_bytes = weights_.bytes(),
             .workspace_bytes = codes_start + code_bytes * capacity_.step_tokens,
             .cache_bytes = machine_.cache.page_bytes() * pages_.size()};
    check_room(info_, memory_to_use(), options);

    machine_.cache.reserve({.pages = static_cast<int>(pages_.size()), .bytes = info_.cache_bytes});
    std::byte* workspace = workspace_.emplace(info_.workspace_bytes, "workspace").data();
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      machine_.values.push_back(
          {reinterpret_cast<float*>(workspace + memory.offsets[i]), stride_for(shapes_[i].width)});
    }
    machine_.scratch = reinterpret_cast<float*>(workspace + memory.bytes);
    machine_.quantised_input = workspace + codes_start;
    weights_.pack(machine_.pool);
  }

  const PoolingCapacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(Texts texts) override {
    if (!rows_.empty()) fail("a step was submitted before the last one was collected");
    limits_.check(texts, capacity_);
    machine_.batch = Batch::of(texts, pages_.data(), shapes_.front().rows == Rows::kTokens, short_context_);
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      stages_[i]->run(machine_, {machine_.batch.count(shapes_[i].rows), shapes_[i].width, machine_.values[i]});
    }
    for (int i = 0; i < std::ssize(texts); ++i) {
      const float* row = machine_.values.back().row(i);
      rows_.insert(rows_.end(), row, row + shapes_.back().width);
    }
  }

  std::vector<float> collect() override {
    if (rows_.empty()) fail("there is no step to collect");
    return std::exchange(rows_, {});
  }

 private:
  TextLimits limits_;
  Machine machine_;
  WeightStore weights_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<ValueShape> shapes_;
  int short_context_;
  PoolingCapacity capacity_;
  std::vector<int> pages_;
  BackendInfo info_;
  std::optional<Region> workspace_;
  std::vector<float> rows_;
};

}  // namespace

std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options) {
  return std::make_unique<CpuPooling>(program, fuse(program), options);
}

}  // namespace unspool::cpu
