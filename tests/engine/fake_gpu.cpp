#include "engine/fake_gpu.h"

#include <deque>
#include <mutex>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "unspool/error.h"

namespace unspool {
namespace {

using testing::fake_gpu;

class LateBackend final : public Backend {
 public:
  explicit LateBackend(std::unique_ptr<Backend> inner)
      : inner_(std::move(inner)), capacity_(inner_->capacity()), info_(inner_->info()) {
    capacity_.steps_in_flight = 2;
    capacity_.takes_late_masks = true;
    info_.device = "cuda:0";
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    if (std::ssize(queue_) == capacity_.steps_in_flight) throw Error("too many steps in flight");
    if (!queue_.empty() && !late_picks().empty()) throw Error("the last step lacks its masks");
    // One engine may still be prefilling a reply while a test runs another.
    static std::mutex record;
    const std::lock_guard lock(record);
    if (!queue_.empty()) ++fake_gpu().overlaps;
    fake_gpu().steps.push_back(step);
    queue_.push_back(step);
  }

  void supply_masks(std::span<const SharedMask> masks) override {
    const std::vector<Pick*> picks = late_picks();
    if (picks.empty() || picks.size() != masks.size()) throw Error("the step awaits another count of masks");
    for (std::size_t i = 0; i < picks.size(); ++i) {
      picks[i]->allowed = masks[i];
      picks[i]->allowed_later = false;
    }
  }

  std::vector<Choice> collect() override {
    inner_->submit(queue_.at(0));
    queue_.pop_front();
    std::vector<Choice> choices = inner_->collect();
    if (fake_gpu().on_collect) fake_gpu().on_collect(collected_++, choices);
    return choices;
  }

 private:
  std::vector<Pick*> late_picks() {
    std::vector<Pick*> picks;
    for (Span& span : queue_.back().spans) {
      for (Pick& pick : span.picks) {
        if (pick.allowed_later) picks.push_back(&pick);
      }
    }
    return picks;
  }

  std::unique_ptr<Backend> inner_;
  Capacity capacity_;
  BackendInfo info_;
  std::deque<Step> queue_;
  int collected_ = 0;
};

}  // namespace

testing::FakeGpu& testing::fake_gpu() {
  static FakeGpu gpu;
  return gpu;
}

std::optional<std::string> cuda::obstacle(int device) {
  return device > (fake_gpu().second_gpu_bytes ? 1 : 0) && !fake_gpu().obstacle ? "there is no such GPU"
                                                                                : fake_gpu().obstacle;
}

std::vector<Tier> cuda::tiers(int /*device*/) { return {Tier::kSimt, Tier::kMma}; }

std::string cuda::built_targets() { return "90"; }

std::unique_ptr<Backend> cuda::make_backend(const Program& program, const BackendOptions& options, int /*device*/,
                                            std::unique_ptr<HostExperts> /*host*/) {
  if (options.dtype == DType::kF32) throw InputError("f32 is not supported", "dtype");
  if (options.context > fake_gpu().longest_context) throw Error("the model does not fit");
  if (const auto& budget = fake_gpu().budget) size_kv_cache(*budget, options);
  fake_gpu().tier = options.tier;
  return std::make_unique<LateBackend>(cpu::make_backend(program, options));
}

KvCacheBudget cuda::measure(const Program& program, const BackendOptions& options, int device) {
  KvCacheBudget budget = fake_gpu().budget.value_or(cpu::measure(program, options));
  if (device > 0) budget.available_bytes = fake_gpu().second_gpu_bytes.value_or(0);
  return budget;
}

std::size_t cuda::driver_bytes(int /*device*/) { return 0; }

std::unique_ptr<PoolingBackend> cuda::make_pooling_backend(const Program& program, const BackendOptions& options,
                                                           int /*device*/) {
  return cpu::make_pooling_backend(program, options);
}

}  // namespace unspool
