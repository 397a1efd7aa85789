#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <numeric>
#include <utility>

#include "backend/checks.h"
#include "backend/cuda/forward/forward.h"
#include "backend/cuda/host/row_exchange.h"
#include "backend/cuda/late_masks.h"
#include "backend/cuda/sizing.h"
#include "backend/cuda/tier.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

constexpr std::size_t kMaxGraphs = 256;
constexpr std::size_t kFirstStagingBytes = std::size_t{1} << 20;

Format format_of(DType type) {
  return type == DType::kF32 ? Format::kF32 : type == DType::kF16 ? Format::kF16 : Format::kBF16;
}

/// A step that has been submitted.
struct Flight {
  /// The passes' inputs, on their way to the device.
  gpu::Buffer staging;
  RowExchange rows;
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
    info_.weight_bytes = model_.weights.bytes(model_.precision.stored);
    size_steps(device_, queue_, options, model_);
    capacity_ = model_.passes.capacity;
    capacity_.short_context = program.short_context;
    model_.cache = CacheMemory(model_.plan, model_.facts.groups, model_.precision.stored, options.fp8_cache);
    budget_ = budget_of(device_, queue_, options, model_);
  }

  const KvCacheBudget& budget() const { return budget_; }

  void load(const BackendOptions& options, std::unique_ptr<HostExperts> host) {
    if (model_.facts.has_host_experts != (host != nullptr)) fail("the experts in host memory do not match the program");
    KvCacheBudget needs = budget_;
    needs.quantised_weight_bytes = [&](Quantisation other) { return weight_bytes_with(other, queue_, model_); };
    const KvCacheSize size = size_kv_cache(needs, options);
    capacity_.pages = size.pages;
    capacity_.window_pages = size.window_pages;
    capacity_.states = size.states;
    model_.passes.capacity = capacity_;
    info_.workspace_bytes = budget_.workspace_bytes;
    info_.cache_bytes = size.bytes;
    allocate(size, options);
    model_.weights.upload(stream_, {stream_.get(), device_.limits}, model_.precision);
    if (!host) return;
    info_.host_bytes = host->bytes();
    model_.offload = std::make_unique<ExpertOffload>(std::move(host), model_.plan, model_.weights, model_.precision,
                                                     capacity_.step_tokens, stream_, queue_);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    check_step(step, capacity_, limits_);
    if (std::cmp_equal(submitted_ - collected_, capacity_.steps_in_flight)) {
      fail("a step was submitted with {} in flight", capacity_.steps_in_flight);
    }
    if (awaits_masks_) fail("a step was submitted before the last one had its masks");
    gpu::make_current(device_);
    Flight& flight = flights_[submitted_ % kStepsInFlight];
    flight.note_picks(step);
    model_.cache.copy(queue_, stream_, step);
    const bool is_late = has_late_masks(step);
    const int mask_words = is_late ? expect_masks(step) : 0;
    const std::vector<Pass> passes = make_passes(step, model_.passes, first_result(submitted_), mask_words);
    flight.rows.begin(step, passes, model_.facts);
    start(passes, flight);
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
    flight.rows.finish();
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
    const RowExchange* rows = nullptr;
    /// Among the step's passes.
    std::size_t index = 0;
  };

  void allocate(const KvCacheSize& cache_size, const BackendOptions& options) {
    weights_ = gpu::Buffer::on_device(info_.weight_bytes);
    gpu::Carver weights(weights_);
    model_.weights.carve(weights, model_.precision.stored);

    workspace_ = gpu::Buffer::on_device(info_.workspace_bytes - model_.cache.fixed_bytes());
    stream_.clear(workspace_.data(), workspace_.size());
    gpu::Carver workspace(workspace_);
    carve_workspace(workspace, queue_, options, model_);
    const std::vector<RotaryPair>& pairs = model_.facts.rotary_pairs;
    if (!pairs.empty()) stream_.copy(model_.workspace.rotary_pairs, pairs.data(), pairs.size() * sizeof(RotaryPair));

    model_.cache.allocate(cache_size, stream_);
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
  void start(const std::vector<Pass>& passes, Flight& flight) {
    gpu::Buffer& staging = flight.staging;
    std::size_t needed = 0;
    for (const Pass& pass : passes) needed += pass.bytes();
    if (needed > staging.size()) staging = gpu::Buffer::on_host(2 * needed);

    char* next = staging.data();
    for (const Pass& pass : passes) {
      if (pass.pages.size() > model_.passes.pages)
        fail("a step has more than the {} sequences allowed", capacity_.slots);
      const Staged staged{pass.shape(), next, pass.bytes(), &flight.rows,
                          static_cast<std::size_t>(&pass - passes.data())};
      pass.write(next);
      next += staged.bytes;
      if (unfinished_.empty()) launch(staged);
      if (!unfinished_.empty() || staged.shape.sampler.late_masks) unfinished_.push_back(staged);
    }
  }

  void launch(const Staged& pass) {
    stream_.copy(model_.workspace.input, pass.input, pass.bytes);
    pass.rows->upload(pass.index, stream_, model_.workspace);
    // Prefill and encoders get no CUDA graph: their kernels outlast the launches, and their shapes seldom repeat.
    if (pass.shape.kind == PassKind::kDecode && model_.passes.has_graphs) {
      graph_for(pass.shape).launch(stream_);
    } else {
      enqueue_forward(queue_, model_, pass.shape);
    }
    pass.rows->download(pass.index, stream_, model_.workspace);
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
  KvCacheBudget budget_;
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

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, int device,
                                      std::unique_ptr<HostExperts> host) {
  check_options(options, program);
  auto backend = std::make_unique<CudaBackend>(program, options, device);
  backend->load(options, std::move(host));
  return backend;
}

KvCacheBudget measure(const Program& program, const BackendOptions& options, int device) {
  check_options(options, program);
  return CudaBackend(program, options, device).budget();
}

std::size_t driver_bytes(int device) { return driver_bytes_on(gpu::open_device(device)); }

std::vector<std::vector<int>> expert_loads(const Backend& backend) {
  return dynamic_cast<const CudaBackend&>(backend).expert_loads();
}

}  // namespace unspool::cuda
