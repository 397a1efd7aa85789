#pragma once

#include "backend/cuda/kernels/mma/ring.cuh"

namespace unspool::cuda::mma {

/// A lane's read pointer in global memory. It advances by kStepBytes for each step along K, and by `panel_bytes` from
/// one panel to the next.
template <int kStepBytes>
class StepPointer {
 public:
  __device__ StepPointer(const char* first, std::int64_t panel_bytes, const Share& share)
      : next_(ptx::pinned(first)),
        gap_(panel_bytes - std::int64_t{share.steps} * kStepBytes),
        steps_(share.steps),
        left_in_slice_(share.steps),
        left_(share.steps * share.panels) {}

  __device__ bool done() const { return left_ == 0; }
  __device__ void skip(std::int64_t bytes) { next_ = ptx::pinned(next_ + bytes); }

  __device__ __forceinline__ const char* take() {
    const char* taken = next_;
    --left_;
    const bool last = --left_in_slice_ == 0;
    next_ = ptx::pinned(next_ + kStepBytes + (last ? gap_ : 0));
    if (last) left_in_slice_ = steps_;
    return taken;
  }

 private:
  const char* next_;
  std::int64_t gap_;
  int steps_;
  int left_in_slice_;
  int left_;
};

/// The stream (ring.cuh) of a 16-bit weight, for up to kRows rows. A stage is one step.
template <class Type, int kRows, bool kResident = false>
class FloatStream {
 public:
  using T = Type;
  static constexpr bool kHasResidentInput = kResident;
  static constexpr bool kIsQuantised = false;
  static constexpr int kParts = 1;
  static constexpr bool kRehearses = false;

  static Ring stage(const PackedMatrix& /*weight*/, int rows, int /*most_bytes*/) {
    return Ring::stage(1, kTileBytes, kResident ? 0 : rows);
  }

  __device__ __forceinline__ FloatStream(const PackedMatrix& weight, const Share& share, const Ring& ring,
                                         const StreamInput& input)
      : ring_(ring),
        address_(ptx::shared_base() + gpu::warp_index() * ring.bytes()),
        steps_(share.steps),
        row_bytes_(weight.columns * 2),
        rows_left_(input.rows - own_row()),
        weights_(reinterpret_cast<const char*>(weight.tile<T>(share.first_panel, share.first_step)) + own_offset(),
                 std::int64_t{weight.steps()} * kTileBytes * share.panel_stride, share),
        inputs_(
            row_of(row_of(input.first_row, own_row(), row_bytes_), share.first_step, gpu::kTileRowBytes) + own_chunk(),
            0, share),
        weight_target_(ptx::pinned(address_ + own_offset())),
        input_target_(ptx::pinned(address_ + kTileBytes + own_row() * kInputStride + own_chunk())),
        values_(gpu::OperandReader::for_a(address_)),
        operands_(kResident ? input.resident + share.first_step * gpu::kTileRowBytes : address_ + kTileBytes,
                  kResident ? input.resident_stride : kInputStride, input.rows) {}

  /// Before any load.
  __device__ __forceinline__ void skip_panels(int count) {
    weights_.skip(std::int64_t{count} * row_bytes_ * PackedMatrix::kPanelRows);
  }

  __device__ __forceinline__ void load_weights(int stage) {
    if (weights_.done()) return;
    const char* from = weights_.take();
    constexpr int kWarpBytes = gpu::kWarpSize * gpu::kChunkBytes;
    ptx::StagedCopy copies[kTileBytes / kWarpBytes];
#pragma unroll
    for (int at = 0; at < kTileBytes; at += kWarpBytes) {
      copies[at / kWarpBytes].start(weight_target_ + stage + at, from + at);
    }
#pragma unroll
    for (int at = 0; at < kTileBytes; at += kWarpBytes) copies[at / kWarpBytes].finish(weight_target_ + stage + at);
  }

  __device__ __forceinline__ void load_inputs(int stage) {
    if (inputs_.done()) return;
    const char* from = inputs_.take();
#pragma unroll
    for (int row = 0; row < kRows; row += gpu::kWarpSize / gpu::kChunksInRow) {
      if (row < rows_left_) ptx::copy_async(input_target_ + stage + row * kInputStride, row_of(from, row, row_bytes_));
    }
  }

  /// Multiplies the next `panels` panels, and calls done(index, sums) after each. It lets fewer than kInFlight stages
  /// stay in flight.
  template <int kInFlight, class Done>
  __device__ __forceinline__ void multiply(int panels, Done done) {
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel) {
      float4 sums[kGroups] = {};
#pragma unroll 1
      for (int step = 0; step < steps_; ++step) {
        await_copies<kInFlight>(ring_.stages - 1);
        ptx::sync_warp();
        uint4 weights[4];
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) weights[quarter] = values_.load(stage_, quarter);
        operands_.add_step([&](int quarter) { return weights[quarter]; },
                           kResident ? step * gpu::kTileRowBytes : stage_, sums);
        ptx::sync_warp();
        load_weights(stage_);
        if constexpr (!kResident) load_inputs(stage_);
        ptx::commit_copies();
        stage_ = ring_.after(stage_);
      }
      done(panel, sums);
    }
  }

 private:
  static constexpr int kGroups = divide_up(kRows, 8);
  static constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
  static constexpr int kInputStride = gpu::kTileRowBytes + gpu::kChunkBytes;

  __device__ static int own_offset() { return gpu::lane_index() * gpu::kChunkBytes; }
  __device__ static int own_row() { return gpu::lane_index() / gpu::kChunksInRow; }
  __device__ static int own_chunk() { return gpu::lane_index() % gpu::kChunksInRow * gpu::kChunkBytes; }

  const Ring& ring_;
  ptx::SharedAddress address_;
  int stage_ = 0;
  int steps_;
  int row_bytes_;
  int rows_left_;
  StepPointer<kTileBytes> weights_;
  StepPointer<gpu::kTileRowBytes> inputs_;
  ptx::SharedAddress weight_target_;
  ptx::SharedAddress input_target_;
  gpu::OperandReader values_;
  InputOperands<T, kGroups> operands_;
};

}  // namespace unspool::cuda::mma
