// The CUDA back end for pooled programs. A step is one pass, whose kernels are launched directly.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/forward/forward.h"
#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/tier.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "program/weight_counts.h"

namespace unspool::cuda {
namespace {

constexpr int kFlights = 2;
/// For kernel code and the upload's buffer.
constexpr std::size_t kUnsizedBytes = std::size_t{256} << 20;

/// A tile of 128 rows for each multiprocessor leaves none idle in any product. A model that is much larger than
/// BERT-base gets fewer, since everything else on the card may have to wait for a step.
int best_tokens_on(const gpu::DeviceLimits& limits, const Program& program) {
  constexpr std::int64_t kProductsForEach = 12'000'000'000;
  const std::int64_t rows = kProductsForEach / std::max<std::int64_t>(count_weights(program).active(), 1);
  return limits.multiprocessors * static_cast<int>(std::clamp<std::int64_t>(rows / 16 * 16, 16, 128));
}

Pass pass_of(Texts texts, bool is_causal, int short_context) {
  Pass pass(is_causal ? PassKind::kPrefill : PassKind::kSource, /*choosable_tokens=*/1);
  std::vector<QueryTile>& tiles = pass.attention[kFull].tiles;
  int pages = 0;
  for (const Text* text : texts) {
    const auto first_row = static_cast<int>(pass.rows.size());
    const int length = text->length();
    const int is_long = short_context > 0 && length > short_context ? 1 : 0;
    pass.texts.push_back({first_row + text->first_pooled, length - text->first_pooled, text->first_pooled});
    for (int first = 0; first < length; first += QueryTile::kMaxRows) {
      const int rows = std::min(QueryTile::kMaxRows, length - first);
      tiles.push_back({first_row + first, rows, first, pages, is_causal ? first + rows : length});
    }
    for (int i = 0; i < length; ++i) {
      pass.rows.push_back({text->tokens[i], -1, i, pages + i / kPageTokens, is_long});
      pass.position_ids.push_back(text->position_id(i));
    }
    pages += ceil_div(length, kPageTokens);
  }
  pass.pages.resize(pages);
  std::iota(pass.pages.begin(), pass.pages.end(), 0);
  // The longest tiles start first, so that the short ones fill the gaps at the end.
  std::ranges::stable_sort(tiles, std::greater{}, &QueryTile::keys);
  return pass;
}

class CudaPooling final : public PoolingBackend {
 public:
  CudaPooling(const Program& program, const BackendOptions& options, int index)
      : limits_(program, options),
        device_(gpu::open_device(index)),
        model_(fuse(program), CacheGroups(program, options.context), options.quantisation),
        capacity_(PoolingCapacity::of(options, best_tokens_on(device_.limits, program), kFlights)),
        context_(options.context),
        short_context_(program.short_context) {
    const TierChoice choice = choose_tier(device_, program, options);
    const Format stored = choice.dtype == DType::kF32   ? Format::kF32
                          : choice.dtype == DType::kF16 ? Format::kF16
                                                        : Format::kBF16;
    model_.precision = {stored, choice.tier != Tier::kSimt};
    queue_ = {stream_.get(), device_.limits,
              device_.limits.code_capability >= 90 && std::getenv("UNSPOOL_NO_OVERLAP") == nullptr};
    queue_.limits.wgmma = choice.tier == Tier::kWgmma;
    if (choice.tier == Tier::kSimt) queue_.limits.shared_bytes = gpu::kPlainSharedBytes;
    model_.cache = CacheMemory(model_.plan, model_.facts.groups, model_.precision.stored);
    const int pages = capacity_.pages(kPageTokens);
    model_.passes.pages = pages;
    model_.passes.largest = {.rows = capacity_.step_tokens,
                             .attention = {AttentionCounts{.tiles = capacity_.pages(QueryTile::kMaxRows)}},
                             .texts = capacity_.texts};
    gpu::Carver measure;
    carve(measure);
    info_ = {.device = fmt::format("cuda:{}", index),
             .detail = device_.name,
             .tier = std::string(name_of(choice.tier)),
             .dtype = choice.dtype,
             .weight_bytes = model_.weights.bytes(model_.precision.stored),
             .workspace_bytes = measure.bytes(),
             .cache_bytes = model_.cache.page_bytes() * pages};
    check_room(info_, std::max(gpu::free_memory(device_), kUnsizedBytes) - kUnsizedBytes, options);
    allocate(pages);
    model_.weights.upload(stream_, {stream_.get(), device_.limits}, model_.precision);
  }

  const PoolingCapacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(Texts texts) override {
    limits_.check(texts, capacity_);
    if (submitted_ - collected_ == kFlights) fail("a step was submitted with {} in flight", kFlights);
    gpu::make_current(device_);
    PoolingFlight& flight = flights_[submitted_ % kFlights];
    const Pass pass = pass_of(texts, !model_.facts.has_encoder, short_context_);
    pass.write(flight.input.data());
    stream_.copy(model_.workspace.input, flight.input.data(), pass.bytes());
    enqueue_forward(queue_, model_, pass.shape());
    flight.texts = static_cast<int>(texts.size());
    stream_.copy(flight.output.data(), model_.workspace.values.back().wide, output_bytes(flight.texts));
    flight.done.record(stream_);
    ++submitted_;
  }

  std::vector<float> collect() override {
    if (collected_ == submitted_) fail("there is no step to collect");
    const PoolingFlight& flight = flights_[collected_++ % kFlights];
    flight.done.wait();
    std::vector<float> rows;
    rows.reserve(static_cast<std::size_t>(flight.texts) * width());
    const float* row = flight.output.as<float>();
    for (int i = 0; i < flight.texts; ++i, row += padded(width())) rows.insert(rows.end(), row, row + width());
    return rows;
  }

 private:
  struct PoolingFlight {
    gpu::Buffer input;
    gpu::Buffer output;
    gpu::Event done;
    int texts = 0;
  };

  int width() const { return model_.plan.values.back().width; }
  std::size_t output_bytes(int texts) const { return sizeof(float) * texts * padded(width()); }

  std::size_t quantised_bytes() const {
    std::size_t most = 0;
    const auto add = [&](const auto& stage) {
      if constexpr (requires { stage.weight; }) {
        const PackedParts& weight = model_.weights.parts(stage.weight);
        most = std::max(most, quantised_scratch_bytes(queue_, model_.precision, weight, capacity_.step_tokens));
      }
    };
    for (const fused::Stage& stage : model_.plan.stages) std::visit(add, stage);
    return most;
  }

  void carve(gpu::Carver& carver) {
    const int slice_values = model_.precision.tensor_cores ? slice_scratch_values(queue_.limits) : 0;
    model_.workspace =
        Workspace::carve(carver, model_.plan, model_.facts,
                         {model_.passes, 0, context_, model_.precision.activations(), slice_values, quantised_bytes()});
  }

  void allocate(int pages) {
    weights_ = gpu::Buffer::on_device(info_.weight_bytes);
    workspace_ = gpu::Buffer::on_device(info_.workspace_bytes);
    stream_.clear(workspace_.data(), workspace_.size());
    gpu::Carver weights(weights_);
    gpu::Carver workspace(workspace_);
    model_.weights.carve(weights, model_.precision.stored);
    carve(workspace);
    if (const std::vector<RotaryPair>& pairs = model_.facts.rotary_pairs; !pairs.empty()) {
      stream_.copy(model_.workspace.rotary_pairs, pairs.data(), pairs.size() * sizeof(RotaryPair));
    }
    model_.cache.allocate({.pages = pages, .bytes = info_.cache_bytes}, stream_);
    for (PoolingFlight& flight : flights_) {
      flight.input = gpu::Buffer::on_host(PassLayout(model_.passes.largest).bytes(pages));
      flight.output = gpu::Buffer::on_host(output_bytes(capacity_.texts));
    }
  }

  TextLimits limits_;
  gpu::Device device_;
  DeviceModel model_;
  PoolingCapacity capacity_;
  int context_;
  int short_context_;
  gpu::Queue queue_;
  BackendInfo info_;
  gpu::Buffer weights_;
  gpu::Buffer workspace_;
  std::array<PoolingFlight, kFlights> flights_;
  std::size_t submitted_ = 0;
  std::size_t collected_ = 0;
  /// Last, so that it is destroyed first, and waits for the work that uses the rest.
  gpu::Stream stream_;
};

}  // namespace

std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options,
                                                     int device) {
  return std::make_unique<CudaPooling>(program, options, device);
}

}  // namespace unspool::cuda
