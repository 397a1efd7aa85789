#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "backend/cache_budget.h"
#include "backend/checks.h"
#include "backend/cuda/forward.h"
#include "backend/cuda/kernels/copy_page.h"
#include "backend/cuda/tier.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

constexpr int kStepsInFlight = 2;
constexpr std::size_t kMaxGraphs = 256;
/// For kernel code, graphs and the upload's buffer, which are allocated after the cache is sized.
constexpr std::size_t kReservedBytes = std::size_t{384} << 20;

Format format_of(DType type) {
  return type == DType::kF32 ? Format::kF32 : type == DType::kF16 ? Format::kF16 : Format::kBF16;
}

PassShape largest_pass(const Capacity& capacity, int context) {
  const int rows = bucket(capacity.step_tokens);
  const int splits_in_row = ceil_div(context, KeySplit::kKeys);
  // Any token may be a span of its own, with its own list of pages.
  const std::int64_t pages = std::int64_t{capacity.step_tokens} * ceil_div(context, kPageTokens);
  const std::int64_t splits = std::min<std::int64_t>(std::int64_t{rows} * splits_in_row, 1024);
  return {.rows = rows,
          .picks = bucket(capacity.step_picks),
          .splits = bucket(std::max(static_cast<int>(splits), splits_in_row)),
          .tiles = rows,
          .pages = static_cast<int>(std::min(pages, std::int64_t{capacity.slots} * ceil_div(context, kPageTokens)))};
}

/// A step that has been submitted.
struct Flight {
  /// The passes' inputs, on their way to the device.
  gpu::Buffer staging;
  gpu::Event done;
  /// How many alternatives each pick asked for.
  std::vector<int> alternatives;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Program& program, const BackendOptions& options, int index)
      : device_(gpu::open_device(index)), model_(fuse(program)), limits_{program.vocabulary(), options.context} {
    const bool overlap = device_.limits.code_capability >= 90 && std::getenv("UNSPOOL_NO_OVERLAP") == nullptr;
    queue_ = {stream_.get(), device_.limits, overlap};
    const TierChoice choice = choose_tier(device_, program, options);
    info_ = {fmt::format("cuda:{}", index), device_.name, std::string(name_of(choice.tier)), choice.dtype};
    model_.precision = {format_of(choice.dtype), choice.tier != Tier::kSimt};
    queue_.limits.wgmma = choice.tier == Tier::kWgmma;
    if (choice.tier == Tier::kSimt) queue_.limits.shared_bytes = gpu::kPlainSharedBytes;
    model_.choosable_tokens =
        options.choosable_tokens > 0 ? std::min(options.choosable_tokens, limits_.vocabulary) : limits_.vocabulary;
    size_memory(options);
    allocate();
    model_.weights.upload(stream_, {stream_.get(), device_.limits}, model_.precision.stored);
  }

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(const Step& step) override {
    check_step(step, capacity_, limits_);
    if (submitted_ - collected_ == kStepsInFlight) fail("a step was submitted with {} in flight", kStepsInFlight);
    gpu::make_current(device_);
    Flight& flight = flights_[submitted_ % kStepsInFlight];
    flight.alternatives.clear();
    for (const Span& span : step.spans) {
      for (const Pick& pick : span.picks) flight.alternatives.push_back(pick.alternatives);
    }
    for (const PageCopy& copy : step.copies) {
      copy_page(queue_, {model_.cache, model_.page_bytes(), model_.facts.layers, model_.pages, copy.from, copy.to});
    }
    run(make_passes(step, {largest_.splits, model_.choosable_tokens, first_result(submitted_)}), flight.staging);
    flight.done.record(stream_);
    ++submitted_;
  }

  std::vector<Choice> collect() override {
    if (collected_ == submitted_) fail("there is no step to collect");
    const Flight& flight = flights_[collected_ % kStepsInFlight];
    flight.done.wait();
    const PickResult* result = model_.results + first_result(collected_++);
    std::vector<Choice> choices;
    choices.reserve(flight.alternatives.size());
    for (const int alternatives : flight.alternatives) choices.push_back(choice_of(*result++, alternatives));
    return choices;
  }

 private:
  void size_memory(const BackendOptions& options) {
    constexpr int kBestStepTokens = 2048;
    constexpr std::size_t kWorkspaceGoal = 230'000'000;
    const auto most_tokens = std::min<std::int64_t>(kBestStepTokens, std::int64_t{options.context} * options.max_batch);
    capacity_ = {.page_tokens = kPageTokens,
                 .step_tokens = options.step_tokens > 0 ? options.step_tokens : static_cast<int>(most_tokens),
                 .step_picks = std::max(options.max_batch, 64),
                 .slots = options.max_batch,
                 .steps_in_flight = kStepsInFlight};
    for (;; capacity_.step_tokens /= 2) {
      largest_ = largest_pass(capacity_, options.context);
      gpu::Carver measure;
      Workspace::carve(measure, model_.plan, largest_, capacity_.slots, model_.precision.activations());
      info_.workspace_bytes = measure.bytes();
      if (options.step_tokens > 0 || capacity_.step_tokens <= 512 || measure.bytes() <= kWorkspaceGoal) break;
    }
    gpu::Carver measure;
    model_.weights.carve(measure, model_.precision.stored);
    info_.weight_bytes = measure.bytes();

    const std::size_t page_bytes = model_.page_bytes() * model_.facts.layers;
    const std::size_t available = std::max(gpu::free_memory(device_), kReservedBytes) - kReservedBytes;
    // A desktop on the same card needs room to open a window.
    const std::size_t spare = std::min(device_.memory_bytes / 10, std::size_t{1} << 30);
    model_.pages = capacity_.pages = cache_pages(
        {info_.device, available, info_.weight_bytes, info_.workspace_bytes, kPageTokens, page_bytes, spare}, options);
    info_.cache_bytes = page_bytes * capacity_.pages;
  }

  void allocate() {
    weights_ = gpu::Buffer::on_device(info_.weight_bytes);
    gpu::Carver weights(weights_);
    model_.weights.carve(weights, model_.precision.stored);

    workspace_ = gpu::Buffer::on_device(info_.workspace_bytes);
    stream_.clear(workspace_.data(), workspace_.size());
    gpu::Carver workspace(workspace_);
    model_.workspace =
        Workspace::carve(workspace, model_.plan, largest_, capacity_.slots, model_.precision.activations());
    const std::vector<float>& frequencies = model_.facts.rotation.frequencies;
    if (!frequencies.empty()) {
      stream_.copy(model_.workspace.frequencies, frequencies.data(), frequencies.size() * sizeof(float));
    }

    cache_ = gpu::Buffer::on_device(info_.cache_bytes);
    // No result depends on it, but a fork copies the unwritten end of a page, which memory checkers would report.
    stream_.clear(cache_.data(), cache_.size());
    model_.cache = cache_.data();
    results_ = gpu::Buffer::on_host(sizeof(PickResult) * capacity_.step_picks * kStepsInFlight);
    model_.results = results_.as<PickResult>();
    for (Flight& flight : flights_) flight.staging = gpu::Buffer::on_host(PassLayout(largest_).bytes);
  }

  void run(const std::vector<Pass>& passes, gpu::Buffer& staging) {
    std::size_t needed = 0;
    for (const Pass& pass : passes) needed += PassLayout(pass.shape()).bytes;
    // Only the replay of long sequences outgrows the first buffer.
    if (needed > staging.size()) staging = gpu::Buffer::on_host(2 * needed);

    char* next = staging.data();
    for (const Pass& pass : passes) {
      const PassShape shape = pass.shape();
      const std::size_t bytes = PassLayout(shape).bytes;
      if (shape.pages > largest_.pages) fail("a step has more than the {} sequences allowed", capacity_.slots);
      pass.write(next);
      stream_.copy(model_.workspace.input, next, bytes);
      next += bytes;
      // A prompt's kernels outlast their launches, and its shapes seldom repeat.
      if (shape.role == Role::kPrompt) {
        enqueue_forward(queue_, model_, shape);
      } else {
        graph_for(shape).launch(stream_);
      }
    }
  }

  const gpu::Graph& graph_for(const PassShape& shape) {
    if (graphs_.size() == kMaxGraphs && !graphs_.contains(shape)) graphs_.clear();
    return graphs_.try_emplace(shape, stream_, [&] { enqueue_forward(queue_, model_, shape); }).first->second;
  }

  int first_result(std::size_t step) const { return static_cast<int>(step % kStepsInFlight) * capacity_.step_picks; }

  Choice choice_of(const PickResult& result, int alternatives) const {
    if (result.chosen.token < 0) return {.finite = false};
    Choice choice{.token = result.chosen.token, .logprob = result.chosen.value};
    for (int rank = 0; rank < std::min(alternatives, model_.choosable_tokens); ++rank) {
      choice.alternatives.push_back({result.alternatives[rank].token, result.alternatives[rank].value});
    }
    return choice;
  }

  gpu::Device device_;
  DeviceModel model_;
  StepLimits limits_;
  gpu::Queue queue_;
  Capacity capacity_;
  BackendInfo info_;
  PassShape largest_;
  gpu::Buffer weights_;
  gpu::Buffer workspace_;
  gpu::Buffer cache_;
  gpu::Buffer results_;
  std::array<Flight, kStepsInFlight> flights_;
  std::size_t submitted_ = 0;
  std::size_t collected_ = 0;
  std::map<PassShape, gpu::Graph> graphs_;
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

}  // namespace unspool::cuda
