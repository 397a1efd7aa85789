#include "backend/cuda/sizing.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {
namespace {

/// For kernel code, graphs, late masks and the upload's buffer, which are allocated after the KV cache is sized.
constexpr std::size_t kReservedBytes = std::size_t{384} << 20;

PassLimits pass_limits(const gpu::Queue& queue, const BackendOptions& options, const DeviceModel& model,
                       const Capacity& capacity) {
  const PlanFacts& facts = model.facts;
  PassLimits limits(facts, capacity, options.context, model.precision.tensor_cores);
  if (facts.has_encoder && facts.has_own_keys) limits.rows_in_split = most_rows_in_split(model.precision);
  limits.crowd_splits = queue.limits.multiprocessors / facts.kv_heads;
  limits.choosable_tokens =
      options.choosable_tokens > 0 ? std::min(options.choosable_tokens, facts.vocabulary) : facts.vocabulary;
  return limits;
}

/// The most that one matrix product needs in prefill or in an encoder.
std::size_t quantised_bytes(const gpu::Queue& queue, const DeviceModel& model, const Weights& weights) {
  std::size_t most = 0;
  for (std::size_t i = 0; i < model.plan.stages.size(); ++i) {
    if (model.plan.values[i].rows == Rows::kPicked) continue;
    std::visit(
        [&](const auto& stage) {
          if constexpr (requires { stage.weight; }) {
            const PackedParts& weight = weights.parts(stage.weight);
            most = std::max(most, quantised_scratch_bytes(queue, model.precision, weight, model.passes.largest.rows));
          }
        },
        model.plan.stages[i]);
  }
  return most;
}

std::size_t workspace_bytes(const gpu::Queue& queue, const BackendOptions& options, DeviceModel& model) {
  gpu::Carver measure;
  carve_workspace(measure, queue, options, model);
  return measure.bytes();
}

}  // namespace

void size_steps(const gpu::Device& device, const gpu::Queue& queue, const BackendOptions& options, DeviceModel& model) {
  constexpr int kLeastPicks = 64;
  const PlanFacts& facts = model.facts;
  const std::size_t memory = options.memory > 0 ? std::min(options.memory, device.memory_bytes) : device.memory_bytes;
  // Each step of prefill fetches the experts in host memory anew, so long steps are worth more there.
  const std::size_t goal = std::max({std::size_t{230'000'000}, model.weights.bytes(model.precision.stored) / 25,
                                     memory / (facts.has_host_experts ? 20 : 100)});
  const int least_tokens = facts.has_encoder ? std::max(options.context, options.max_batch) : 1;
  // An expert gets only a small share of a step's tokens, so it takes more of them to repay reading it. Hopper's
  // large tiles need as many to fill their last round over the card.
  const bool wants_many = facts.has_experts || (queue.limits.wgmma && !options.is_interactive && !facts.has_encoder);
  const int enough_tokens = wants_many ? 8192 : facts.has_encoder ? 4096 : 2048;
  const auto best_tokens =
      static_cast<int>(std::min<std::int64_t>(enough_tokens, std::int64_t{options.context} * options.max_batch));
  // With experts on the CPU, a step is nearly done when submit() returns, and the next would only delay its tokens.
  const bool runs_ahead = !facts.has_host_experts;
  Capacity capacity{.page_tokens = kPageTokens,
                    .step_tokens = std::max(options.step_tokens > 0 ? options.step_tokens : best_tokens, least_tokens),
                    .step_picks = std::max(options.max_batch, kLeastPicks),
                    .slots = options.max_batch,
                    .steps_in_flight = runs_ahead ? kStepsInFlight : 1,
                    .window = facts.groups.window,
                    .takes_late_masks = runs_ahead,
                    .streams_weights = facts.has_host_experts};
  // Shorter steps would not shrink the logits of a large batch, which the sampler may hold twice.
  const std::size_t more_logits = 2 * sizeof(float) * (capacity.step_picks - kLeastPicks) * facts.vocabulary;
  for (;; capacity.step_tokens /= 2) {
    model.passes = pass_limits(queue, options, model, capacity);
    const bool may_halve = options.step_tokens == 0 && capacity.step_tokens > 512 &&
                           capacity.step_tokens / 2 >= std::max(least_tokens, options.max_batch);
    if (!may_halve) return;
    if (workspace_bytes(queue, options, model) <= goal + more_logits + quantised_bytes(queue, model, model.weights))
      return;
  }
}

void carve_workspace(gpu::Carver& carver, const gpu::Queue& queue, const BackendOptions& options, DeviceModel& model) {
  const PassLimits& passes = model.passes;
  const int slice_values = model.precision.tensor_cores ? slice_scratch_values(queue.limits) : 0;
  model.workspace = Workspace::carve(carver, model.plan, model.facts,
                                     {passes, passes.capacity.slots, options.context, model.precision.activations(),
                                      slice_values, quantised_bytes(queue, model, model.weights)});
  if (model.facts.vocabulary == 0) return;
  model.sampler.carve(carver, passes.largest.sampler.picks, model.facts.vocabulary, passes.choosable_tokens);
}

KvCacheBudget budget_of(const gpu::Device& device, const gpu::Queue& queue, const BackendOptions& options,
                        DeviceModel& model) {
  const CacheMemory& cache = model.cache;
  return {.device = fmt::format("cuda:{}", device.index),
          .available_bytes = std::max(gpu::free_memory(device), kReservedBytes) - kReservedBytes,
          .weight_bytes = model.weights.bytes(model.precision.stored),
          .workspace_bytes = workspace_bytes(queue, options, model) + cache.fixed_bytes(),
          .page_tokens = kPageTokens,
          .page_bytes = cache.page_bytes(),
          // A desktop on the same card needs room to open a window.
          .spare_bytes = std::min(device.memory_bytes / 10, std::size_t{1} << 30),
          .has_encoder = model.facts.has_encoder,
          .window = model.passes.capacity.window,
          .window_page_bytes = cache.window_page_bytes(),
          .state_bytes = cache.state_bytes(),
          .step_tokens = model.passes.capacity.step_tokens};
}

// Quantised weights bring scratch memory of their own, which counts as theirs here.
std::size_t weight_bytes_with(Quantisation quantisation, const gpu::Queue& queue, const DeviceModel& model) {
  Weights other(model.plan, quantisation);
  return other.bytes(model.precision.stored) + quantised_bytes(queue, model, other) -
         quantised_bytes(queue, model, model.weights);
}

// A context grows with the threads that the card can hold, each of which gets a stack. No call gives its size, and
// the card's free memory also tells of other processes. The rest is for kernel code and graphs.
std::size_t driver_bytes_on(const gpu::Device& device) {
  constexpr std::size_t kForEachThread = 2048;
  constexpr std::size_t kBeside = std::size_t{96} << 20;
  const int capability = device.capability;
  const int threads = capability == 75 ? 1024 : (capability > 80 && capability < 90) || capability >= 110 ? 1536 : 2048;
  return kForEachThread * threads * device.limits.multiprocessors + kBeside;
}

}  // namespace unspool::cuda
