#pragma once

#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "backend/cuda/kernels/mma/ring.cuh"
#include "backend/cuda/kernels/mma/tile_copier.cuh"
#include "backend/cuda/kernels/quantised/format_lists.cuh"

namespace unspool::cuda::mma {

/// The stream (ring.cuh) of a quantised weight in one of Formats, for up to eight rows. Its tiles are small, so a stage
/// takes up to four, which share the loop's overhead. The four lanes with the same rows each decode one tile's scales.
template <class Type, class Formats, bool kResident = false>
class QuantisedStream {
 public:
  using T = Type;
  static constexpr bool kHasResidentInput = kResident;
  static constexpr int kMostRows = 8;
  static constexpr bool kIsQuantised = true;
  static constexpr int kParts = Formats::kParts;
  /// Each jump on the way to a format's loop fetches instructions, behind all the weights that are loading. So callers
  /// first multiply no panels, while they must wait anyway.
  static constexpr bool kRehearses = Formats::kLoops > 1;

  /// The longest stage within `most_bytes`, or else the shortest.
  static Ring stage(const PackedMatrix& weight, int rows, int most_bytes) {
    for (int steps = kSteps;; steps /= 2) {
      const Ring ring = Ring::stage(steps, steps * weight.tiles.bytes + kTailsBytes, kResident ? 0 : rows);
      if (steps == 1 || ring.stage_bytes <= most_bytes) return ring;
    }
  }

  __device__ __forceinline__ QuantisedStream(const PackedMatrix& weight, const Share& share, const Ring& ring,
                                             const StreamInput& input)
      : weight_(weight),
        ring_(ring),
        own_(weight),
        address_(ptx::shared_base() + gpu::warp_index() * ring.bytes()),
        first_step_(share.first_step),
        end_step_(share.first_step + share.steps),
        rows_(input.rows),
        panel_(ptx::pinned<char>(weight.quantised_tile(share.first_panel, 0) + own_.offset)),
        to_next_panel_(std::int64_t{share.panel_stride} * weight.panel_bytes()),
        input_(ptx::pinned(input.first_row + own_.offset)),
        place_{share.first_step, share.steps > 0 ? share.panels : 0},
        first_inputs_(place_),
        operands_(kResident ? input.resident : address_ + ring.weight_bytes,
                  kResident ? input.resident_stride : ring.input_stride, input.rows) {}

  __device__ __forceinline__ void skip_panels(int count) {
    panel_ = ptx::pinned(row_of(panel_, count, weight_.panel_bytes()));
  }

  /// These two are for fill_ring(). After that one Place serves both.
  __device__ __forceinline__ void load_weights(int stage) {
    if (place_.panels_left == 0) return;
    if constexpr (Formats::kLoops == 1) {
      Formats::with_loop(weight_.tiles, [&](auto own, const TileLayout& layout) {
        copy_weights<decltype(own)::kMostTileBytes>(layout, stage);
      });
    } else {
      copy_weights<Formats::kMostTileBytes>(weight_.tiles, stage);
    }
    advance_weights();
  }
  __device__ __forceinline__ void load_inputs(int stage) {
    if (first_inputs_.panels_left == 0) return;
    copy_inputs(first_inputs_, stage);
    advance(first_inputs_);
  }

  /// As FloatStream::multiply().
  template <int kInFlight, class Done>
  __device__ __forceinline__ void multiply(int panels, Done done) {
    Formats::with_loop(weight_.tiles, [&](auto own, const TileLayout& layout) {
      using Own = decltype(own);
      // Otherwise the compiler works out every format's addresses ahead of the caller's loop, and spills them.
      const auto lane = static_cast<int>(ptx::pinned(gpu::lane_index()) % gpu::kWarpSize);
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        float4 sums[1] = {};
#pragma unroll 1
        for (int step = first_step_; step < end_step_; step += ring_.steps) {
          await_copies<kInFlight>(ring_.stages - 1);
          ptx::sync_warp();
          add_stage<Own>(layout, lane, steps_from(step), kResident ? step * gpu::kTileRowBytes : stage_, sums);
          ptx::sync_warp();
          if (place_.panels_left > 0) {
            copy_weights<Own::kMostTileBytes>(layout, stage_);
            if constexpr (!kResident) copy_inputs(place_, stage_);
            advance_weights();
          }
          ptx::commit_copies();
          stage_ = ring_.after(stage_);
        }
        sums[0] = sums[0] * kOperandUnit<T>;
        done(panel, sums);
      }
    });
  }

 private:
  static constexpr int kSteps = 4;
  /// A stage starts with these.
  static constexpr int kTailsBytes = kSteps * TileLayout::kMostTailBytes;

  /// Where the next stage to be loaded starts.
  struct Place {
    int step;
    int panels_left;
  };

  __device__ int steps_from(int step) const { return min(ring_.steps, end_step_ - step); }

  /// True where it moves on to the next panel.
  __device__ __forceinline__ bool advance(Place& place) const {
    place.step += ring_.steps;
    const bool is_last = place.step >= end_step_;
    if (is_last) place = {first_step_, place.panels_left - 1};
    return is_last;
  }
  __device__ __forceinline__ void advance_weights() {
    if (advance(place_)) panel_ = ptx::pinned(panel_ + to_next_panel_);
  }

  template <int kTileBytes>
  __device__ __forceinline__ void copy_weights(const TileLayout& layout, int stage) const {
    const ptx::SharedAddress to = address_ + stage + own_.offset;
    TileCopier<kSteps, kTileBytes> copier;
    copier.start(layout, own_, panel_, place_.step, steps_from(place_.step), to + kTailsBytes, to);
    copier.finish(to + kTailsBytes, to);
  }

  __device__ __forceinline__ void copy_inputs(const Place& place, int stage) const {
    const bool is_real = own_.offset < steps_from(place.step) * gpu::kTileRowBytes;
    const char* from = row_of(input_, place.step, gpu::kTileRowBytes);
    ptx::SharedAddress to = address_ + stage + ring_.weight_bytes + own_.offset;
    if (is_real) ptx::copy_async(to, from);
#pragma unroll 1
    for (int row = 1; row < rows_; ++row) {
      from += weight_.columns * sizeof(T);
      to += ring_.input_stride;
      if (is_real) ptx::copy_async(to, from);
    }
  }

  template <class Own>
  __device__ __forceinline__ void add_stage(const TileLayout& layout, int lane, int steps, int input_offset,
                                            float4 (&sums)[1]) const {
    char* tails = shared_pointer(address_ + stage_);
    char* tiles = tails + kTailsBytes;
    const int own_step = min(lane % kSteps, steps - 1);
    const TileScales<T, Own> own(layout.format, lane, tiles + own_step * layout.bytes,
                                 tails + own_step * TileLayout::kMostTailBytes);
    LaneCodes codes[2];
    codes[0].template load<Own>(tiles, lane);
    // Four words of scales pass sooner through the place of those codes than by shuffles.
    constexpr bool kViaShared = TileScales<T, Own>::kWords == 4 && Own::kBits >= 4;
    auto* const shared = reinterpret_cast<uint4*>(tiles);
    if constexpr (kViaShared) {
      ptx::sync_warp();
      shared[lane] = own.words();
      ptx::sync_warp();
    }
    const auto scales_of = [&](int step) {
      if constexpr (kViaShared) {
        return TileScales<T, Own>(shared[(lane & 28) + step]);
      } else {
        return own.of_neighbour(lane, step);
      }
    };
    TileScales<T, Own> scales[2] = {scales_of(0)};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step > 0 && step >= steps) break;
      if (const int next = step + 1; next < kSteps) {
        if (next < steps) codes[next % 2].template load<Own>(tiles + next * layout.bytes, lane);
        scales[next % 2] = scales_of(next);
      }
      operands_.add_step([&](int quarter) { return scales[step % 2].operand(codes[step % 2], quarter, layout); },
                         input_offset + step * gpu::kTileRowBytes, sums);
    }
  }

  const PackedMatrix& weight_;
  const Ring& ring_;
  LaneChunks own_;
  ptx::SharedAddress address_;
  int stage_ = 0;
  int first_step_;
  int end_step_;
  int rows_;
  const char* panel_;
  std::int64_t to_next_panel_;
  const char* input_;
  Place place_;
  Place first_inputs_;
  InputOperands<T, 1> operands_;
};

}  // namespace unspool::cuda::mma
