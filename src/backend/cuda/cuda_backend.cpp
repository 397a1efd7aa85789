#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <numeric>

#include "backend/checks.h"
#include "backend/cuda/forward/forward.h"
#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/late_masks.h"
#include "backend/cuda/tier.h"
#include "backend/kv_cache_budget.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

constexpr int kStepsInFlight = 2;
constexpr std::size_t kMaxGraphs = 256;
constexpr std::size_t kFirstStagingBytes = std::size_t{1} << 20;
/// For kernel code, graphs, late masks and the upload's buffer, which are allocated after the KV cache is sized.
constexpr std::size_t kReservedBytes = std::size_t{384} << 20;

Format format_of(DType type) {
  return type == DType::kF32 ? Format::kF32 : type == DType::kF16 ? Format::kF16 : Format::kBF16;
}

/// A step that has been submitted.
struct Flight {
  /// The passes' inputs, on their way to the device.
  gpu::Buffer staging;
  gpu::Event done;
  /// What each pick asked for.
  struct Wanted {
    int alternatives = 0;
    int search_width = 0;
  };
  std::vector<Wanted> picks;

  void note_picks(const Step& step) {
    picks.clear();
    std::vector<std::size_t> last_pick_of_span;
    last_pick_of_span.reserve(step.spans.size());
    for (const Span& span : step.spans) {
      for (const Pick& pick : span.picks) picks.push_back({.alternatives = pick.alternatives});
      last_pick_of_span.push_back(picks.size() - 1);
    }
    for (const BeamStep& search : step.searches) {
      picks[last_pick_of_span[search.first_span]].search_width = search.width();
    }
  }
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Program& program, const BackendOptions& options, int index)
      : device_(gpu::open_device(index)),
        model_(fuse(program), CacheGroups(program, options.context), options.quantisation),
        limits_(step_limits(program, options)) {
    const bool overlap = device_.limits.code_capability >= 90 && std::getenv("UNSPOOL_NO_OVERLAP") == nullptr;
    queue_ = {stream_.get(), device_.limits, overlap};
    const TierChoice choice = choose_tier(device_, program, options);
    info_ = {fmt::format("cuda:{}", index), device_.name, std::string(name_of(choice.tier)), choice.dtype};
    model_.precision = {format_of(choice.dtype), choice.tier != Tier::kSimt};
    queue_.limits.wgmma = choice.tier == Tier::kWgmma;
    if (choice.tier == Tier::kSimt) queue_.limits.shared_bytes = gpu::kPlainSharedBytes;
    allocate(size_memory(options, program.short_context));
    model_.weights.upload(stream_, {stream_.get(), device_.limits}, model_.precision);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    check_step(step, capacity_, limits_);
    if (submitted_ - collected_ == kStepsInFlight) fail("a step was submitted with {} in flight", kStepsInFlight);
    if (awaits_masks_) fail("a step was submitted before the last one had its masks");
    gpu::make_current(device_);
    Flight& flight = flights_[submitted_ % kStepsInFlight];
    flight.note_picks(step);
    model_.cache.copy(queue_, stream_, step);
    const bool is_late = has_late_masks(step);
    const int mask_words = is_late ? expect_masks(step) : 0;
    start(make_passes(step, model_.passes, first_result(submitted_), mask_words), flight.staging);
    awaits_masks_ = is_late;
    if (!is_late) flight.done.record(stream_);
    ++submitted_;
  }

  void supply_masks(std::span<const SharedMask> masks) override {
    if (!awaits_masks_) fail("no step awaits masks");
    gpu::make_current(device_);
    late_masks_->upload(masks);
    for (const Staged& pass : unfinished_) {
      if (&pass != &unfinished_.front()) launch(pass);
      // Without a graph: the layers are still running, and hide these few launches.
      if (pass.shape.sampler.late_masks) enqueue_sampler(queue_, model_, pass.shape, late_masks_->on_device());
    }
    unfinished_.clear();
    flights_[(submitted_ - 1) % kStepsInFlight].done.record(stream_);
    awaits_masks_ = false;
  }

  std::vector<Choice> collect() override {
    if (collected_ == submitted_) fail("there is no step to collect");
    if (awaits_masks_ && collected_ + 1 == submitted_) fail("a step was collected before it had its masks");
    const Flight& flight = flights_[collected_ % kStepsInFlight];
    flight.done.wait();
    int result = first_result(collected_++);
    std::vector<Choice> choices;
    choices.reserve(flight.picks.size());
    for (const Flight::Wanted& pick : flight.picks) {
      choices.push_back(model_.sampler.choice(result++, pick.alternatives, pick.search_width));
    }
    return choices;
  }

  std::vector<std::vector<int>> expert_loads() const {
    std::vector<std::vector<int>> loads;
    for (std::size_t i = 0; i < model_.plan.stages.size(); ++i) {
      const auto* experts = std::get_if<fused::Experts>(&model_.plan.stages[i]);
      if (experts == nullptr) continue;
      std::vector<int>& rows = loads.emplace_back(experts->routing.experts + 1);
      stream_.copy(rows.data(), model_.workspace.scratch[i].expert_offsets, rows.size() * sizeof(int));
      stream_.wait();
      std::adjacent_difference(rows.begin(), rows.end(), rows.begin());
      rows.erase(rows.begin());
    }
    return loads;
  }

 private:
  /// A pass whose input is in a flight's staging buffer.
  struct Staged {
    PassShape shape;
    const char* input = nullptr;
    std::size_t bytes = 0;
  };

  PassLimits pass_limits(const BackendOptions& options) const {
    const PlanFacts& facts = model_.facts;
    PassLimits limits(facts, capacity_, options.context, model_.precision.tensor_cores);
    if (facts.has_encoder && facts.has_own_keys) {
      limits.rows_in_split = most_rows_in_split(model_.precision);
    }
    limits.crowd_splits = queue_.limits.multiprocessors / facts.kv_heads;
    limits.choosable_tokens =
        options.choosable_tokens > 0 ? std::min(options.choosable_tokens, facts.vocabulary) : facts.vocabulary;
    return limits;
  }

  /// The most that one matrix product needs in prefill or in an encoder.
  std::size_t quantised_bytes(const Weights& weights) const {
    std::size_t most = 0;
    for (std::size_t i = 0; i < model_.plan.stages.size(); ++i) {
      if (model_.plan.values[i].rows == Rows::kPicked) continue;
      std::visit(
          [&](const auto& stage) {
            if constexpr (requires { stage.weight; }) {
              const PackedParts& weight = weights.parts(stage.weight);
              most =
                  std::max(most, quantised_scratch_bytes(queue_, model_.precision, weight, model_.passes.largest.rows));
            }
          },
          model_.plan.stages[i]);
    }
    return most;
  }

  void carve_workspace(gpu::Carver& carver) {
    const PassLimits& passes = model_.passes;
    const int slice_values = model_.precision.tensor_cores ? slice_scratch_values(queue_.limits) : 0;
    model_.workspace = Workspace::carve(carver, model_.plan, model_.facts,
                                        {passes, capacity_.slots, limits_.context, model_.precision.activations(),
                                         slice_values, quantised_bytes(model_.weights)});
    model_.sampler.carve(carver, passes.largest.sampler.picks, model_.facts.vocabulary, passes.choosable_tokens);
  }

  /// Takes the most tokens in a step whose workspace is still small.
  void size_steps(const BackendOptions& options) {
    constexpr int kLeastPicks = 64;
    const std::size_t memory =
        options.memory > 0 ? std::min(options.memory, device_.memory_bytes) : device_.memory_bytes;
    const std::size_t goal = std::max({std::size_t{230'000'000}, info_.weight_bytes / 25, memory / 100});
    const bool has_encoder = model_.facts.has_encoder;
    const int least_tokens = has_encoder ? std::max(options.context, options.max_batch) : 1;
    // An expert gets only a small share of a step's tokens, so it takes more of them to repay reading it. Hopper's
    // large tiles need as many to fill their last round over the card.
    const bool wants_many =
        model_.facts.has_experts || (queue_.limits.wgmma && !options.is_interactive && !has_encoder);
    const int enough_tokens = wants_many ? 8192 : has_encoder ? 4096 : 2048;
    const auto best_tokens =
        static_cast<int>(std::min<std::int64_t>(enough_tokens, std::int64_t{options.context} * options.max_batch));
    capacity_ = {.page_tokens = kPageTokens,
                 .step_tokens = std::max(options.step_tokens > 0 ? options.step_tokens : best_tokens, least_tokens),
                 .step_picks = std::max(options.max_batch, kLeastPicks),
                 .slots = options.max_batch,
                 .steps_in_flight = kStepsInFlight,
                 .window = model_.facts.groups.window,
                 .takes_late_masks = true};
    // Shorter steps would not shrink the logits of a large batch, which the sampler may hold twice.
    const std::size_t more_logits = 2 * sizeof(float) * (capacity_.step_picks - kLeastPicks) * model_.facts.vocabulary;
    for (;; capacity_.step_tokens /= 2) {
      model_.passes = pass_limits(options);
      gpu::Carver measure;
      carve_workspace(measure);
      info_.workspace_bytes = measure.bytes();
      const bool may_halve = options.step_tokens == 0 && capacity_.step_tokens > 512 &&
                             capacity_.step_tokens / 2 >= std::max(least_tokens, options.max_batch);
      if (!may_halve || measure.bytes() <= goal + more_logits + quantised_bytes(model_.weights)) break;
    }
  }

  KvCacheSize size_memory(const BackendOptions& options, int short_context) {
    info_.weight_bytes = model_.weights.bytes(model_.precision.stored);
    size_steps(options);
    const CacheMemory& cache = model_.cache =
        CacheMemory(model_.plan, model_.facts.groups, model_.precision.stored, options.fp8_cache);
    const std::size_t available = std::max(gpu::free_memory(device_), kReservedBytes) - kReservedBytes;
    // A desktop on the same card needs room to open a window.
    const std::size_t spare = std::min(device_.memory_bytes / 10, std::size_t{1} << 30);
    // Quantised weights bring scratch memory of their own, which counts as theirs here.
    const auto bytes_with = [&](Quantisation quantisation) {
      Weights other(model_.plan, quantisation);
      return other.bytes(model_.precision.stored) + quantised_bytes(other) - quantised_bytes(model_.weights);
    };
    const KvCacheSize size = size_kv_cache({.device = info_.device,
                                            .available_bytes = available,
                                            .weight_bytes = info_.weight_bytes,
                                            .workspace_bytes = info_.workspace_bytes + cache.fixed_bytes(),
                                            .page_tokens = kPageTokens,
                                            .page_bytes = cache.page_bytes(),
                                            .spare_bytes = spare,
                                            .has_encoder = model_.facts.has_encoder,
                                            .quantised_weight_bytes = bytes_with,
                                            .window = capacity_.window,
                                            .window_page_bytes = cache.window_page_bytes(),
                                            .state_bytes = cache.state_bytes(),
                                            .step_tokens = capacity_.step_tokens},
                                           options);
    capacity_.pages = size.pages;
    capacity_.window_pages = size.window_pages;
    capacity_.states = size.states;
    capacity_.short_context = short_context;
    model_.passes.capacity = capacity_;
    info_.cache_bytes = size.bytes;
    return size;
  }

  void allocate(const KvCacheSize& cache_size) {
    weights_ = gpu::Buffer::on_device(info_.weight_bytes);
    gpu::Carver weights(weights_);
    model_.weights.carve(weights, model_.precision.stored);

    workspace_ = gpu::Buffer::on_device(info_.workspace_bytes);
    stream_.clear(workspace_.data(), workspace_.size());
    gpu::Carver workspace(workspace_);
    carve_workspace(workspace);
    const std::vector<RotaryPair>& pairs = model_.facts.rotary_pairs;
    if (!pairs.empty()) stream_.copy(model_.workspace.rotary_pairs, pairs.data(), pairs.size() * sizeof(RotaryPair));

    model_.cache.allocate(cache_size, stream_);
    info_.workspace_bytes += model_.cache.fixed_bytes();
    model_.sampler.allocate_results(capacity_.step_picks * kStepsInFlight);
    for (Flight& flight : flights_) flight.staging = gpu::Buffer::on_host(kFirstStagingBytes);
  }

  /// Returns the words of a mask.
  int expect_masks(const Step& step) {
    if (!late_masks_) {
      const int picks = capacity_.step_picks;
      late_masks_ = std::make_unique<LateMasks>(model_.facts.vocabulary, picks, picks * kStepsInFlight);
    }
    late_masks_->expect(step, first_result(submitted_));
    return late_masks_->words();
  }

  /// Goes as far as the first logits that await masks. Passes share one workspace, so the later ones wait too.
  void start(const std::vector<Pass>& passes, gpu::Buffer& staging) {
    std::size_t needed = 0;
    for (const Pass& pass : passes) needed += pass.bytes();
    if (needed > staging.size()) staging = gpu::Buffer::on_host(2 * needed);

    char* next = staging.data();
    for (const Pass& pass : passes) {
      if (pass.pages.size() > model_.passes.pages)
        fail("a step has more than the {} sequences allowed", capacity_.slots);
      const Staged staged{pass.shape(), next, pass.bytes()};
      pass.write(next);
      next += staged.bytes;
      if (unfinished_.empty()) launch(staged);
      if (!unfinished_.empty() || staged.shape.sampler.late_masks) unfinished_.push_back(staged);
    }
  }

  void launch(const Staged& pass) {
    stream_.copy(model_.workspace.input, pass.input, pass.bytes);
    // Prefill and encoders get no CUDA graph: their kernels outlast the launches, and their shapes seldom repeat.
    if (pass.shape.kind == PassKind::kDecode) {
      graph_for(pass.shape).launch(stream_);
    } else {
      enqueue_forward(queue_, model_, pass.shape);
    }
  }

  const gpu::Graph& graph_for(const PassShape& shape) {
    if (graphs_.size() == kMaxGraphs && !graphs_.contains(shape)) graphs_.clear();
    return graphs_.try_emplace(shape, stream_, [&] { enqueue_forward(queue_, model_, shape); }).first->second;
  }

  int first_result(std::size_t step) const { return static_cast<int>(step % kStepsInFlight) * capacity_.step_picks; }

  gpu::Device device_;
  DeviceModel model_;
  StepLimits limits_;
  gpu::Queue queue_;
  Capacity capacity_;
  BackendInfo info_;
  gpu::Buffer weights_;
  gpu::Buffer workspace_;
  std::array<Flight, kStepsInFlight> flights_;
  std::size_t submitted_ = 0;
  std::size_t collected_ = 0;
  std::map<PassShape, gpu::Graph> graphs_;
  /// Made on first use.
  std::unique_ptr<LateMasks> late_masks_;
  bool awaits_masks_ = false;
  /// Of the step that awaits masks: the pass that lacks only its sampler, and those after it.
  std::vector<Staged> unfinished_;
  /// Last, so that it is destroyed first, and waits for the work that uses the rest.
  gpu::Stream stream_;
};

}  // namespace

std::optional<std::string> obstacle(int device) {
  try {
    gpu::open_device(device);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<Tier> tiers(int device) {
  return obstacle(device) ? std::vector<Tier>{} : tiers_of(gpu::open_device(device));
}

std::string built_targets() { return gpu::built_targets(); }

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, int device) {
  check_options(options, program);
  return std::make_unique<CudaBackend>(program, options, device);
}

std::vector<std::vector<int>> expert_loads(const Backend& backend) {
  return dynamic_cast<const CudaBackend&>(backend).expert_loads();
}

}  // namespace unspool::cuda
