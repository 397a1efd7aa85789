#pragma once

#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "backend/cuda/kernels/mma/ring.cuh"
#include "backend/cuda/kernels/mma/tile_copier.cuh"

namespace unspool::cuda::mma {

/// The stream (ring.cuh) of a quantised weight of any format, for up to eight rows. Its tiles are small, so a stage
/// takes up to four, which share the loop's overhead. The four lanes with the same rows each decode one tile's scales.
template <class Type, bool kResident = false>
class QuantisedStream {
 public:
  using T = Type;
  static constexpr bool kHasResidentInput = kResident;
  static constexpr int kMostRows = 8;

  /// The longest stage within `most_bytes`, or else the shortest.
  static Ring stage(const PackedMatrix& weight, int rows, int most_bytes) {
    for (int steps = kSteps;; steps /= 2) {
      const int tails = steps * TileLayout::kMostTailBytes;
      const Ring ring = Ring::stage(steps, steps * weight.tiles.bytes + tails, kResident ? 0 : rows);
      if (steps == 1 || ring.stage_bytes <= most_bytes) return ring;
    }
  }

  __device__ __forceinline__ QuantisedStream(const PackedMatrix& weight, const Share& share, const Ring& ring,
                                             const StreamInput& input)
      : weight_(weight),
        share_(share),
        ring_(ring),
        address_(ptx::shared_base() + gpu::warp_index() * ring.bytes()),
        rows_(input.rows),
        panel_(ptx::pinned<char>(weight.quantised_tile(share.first_panel, 0) + own_offset())),
        input_(ptx::pinned(input.first_row + own_offset())),
        weight_place_{share.first_step, share.steps > 0 ? share.panels : 0},
        input_place_(weight_place_),
        operands_(kResident ? input.resident + share.first_step * gpu::kTileRowBytes : address_ + ring.weight_bytes,
                  kResident ? input.resident_stride : ring.input_stride, input.rows) {}

  template <int kTileBytes = kMostTileBytes>
  __device__ __forceinline__ void load_weights(int stage) {
    if (weight_place_.panels_left == 0) return;
    const ptx::SharedAddress to = address_ + stage + own_offset();
    TileCopier<kSteps, kTileBytes> copier;
    copier.start(weight_, panel_, weight_place_.step, steps_at(weight_place_), to, to + first_tail());
    copier.finish(to, to + first_tail());
    if (advance(weight_place_)) panel_ = ptx::pinned(row_of(panel_, share_.panel_stride, weight_.panel_bytes()));
  }

  __device__ __forceinline__ void load_inputs(int stage) {
    if (input_place_.panels_left == 0) return;
    if (own_offset() < steps_at(input_place_) * gpu::kTileRowBytes) {
      const char* from = input_ + input_place_.step * gpu::kTileRowBytes;
      const ptx::SharedAddress to = address_ + stage + ring_.weight_bytes + own_offset();
      ptx::copy_async(to, from);
#pragma unroll 1
      for (int row = 1; row < rows_; ++row) {
        ptx::copy_async(to + row * ring_.input_stride, row_of(from, row, weight_.columns * 2));
      }
    }
    advance(input_place_);
  }

  /// As FloatStream::multiply().
  template <int kInFlight, class Done>
  __device__ __forceinline__ void multiply(int panels, Done done) {
    with_kind<true>(weight_.tiles.kind, [&](auto kind) {
      using Kind = decltype(kind);
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        float4 sums[1] = {};
#pragma unroll 1
        for (int step = 0; step < share_.steps; step += ring_.steps) {
          await_copies<kInFlight>(ring_.stages - 1);
          ptx::sync_warp();
          add_stage<Kind>(min(ring_.steps, share_.steps - step), kResident ? step * gpu::kTileRowBytes : stage_, sums);
          ptx::sync_warp();
          load_weights<Kind::kMostTileBytes>(stage_);
          if constexpr (!kResident) load_inputs(stage_);
          ptx::commit_copies();
          stage_ = ring_.after(stage_);
        }
        done(panel, sums);
      }
    });
  }

 private:
  static constexpr int kSteps = 4;

  /// Where the next stage starts.
  struct Place {
    int step;
    int panels_left;
  };

  __device__ static int own_offset() { return gpu::lane_index() * gpu::kChunkBytes; }
  __device__ int first_tail() const { return ring_.weight_bytes - ring_.steps * TileLayout::kMostTailBytes; }
  __device__ int end_step() const { return share_.first_step + share_.steps; }
  __device__ int steps_at(const Place& place) const { return min(ring_.steps, end_step() - place.step); }

  /// True where it moves on to the next panel.
  __device__ __forceinline__ bool advance(Place& place) const {
    place.step += ring_.steps;
    const bool is_last = place.step >= end_step();
    if (is_last) place = {share_.first_step, place.panels_left - 1};
    return is_last;
  }

  template <class Kind>
  __device__ __forceinline__ void add_stage(int steps, int input_offset, float4 (&sums)[1]) const {
    const TileLayout& layout = weight_.tiles;
    const char* tiles = shared_pointer(address_ + stage_);
    // All codes load at once. Past the last step the last tile is repeated, and not used.
    LaneCodes codes[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      codes[step].template load<Kind>(tiles + min(step, steps - 1) * layout.bytes, gpu::lane_index());
    }
    const int own_step = min(gpu::lane_index() % kSteps, steps - 1);
    const TileScales<T, Kind> own(layout.format, tiles + own_step * layout.bytes,
                                  tiles + first_tail() + own_step * TileLayout::kMostTailBytes);
    TileScales<T, Kind> next = own.of_neighbour(0);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step > 0 && step >= steps) break;
      const TileScales<T, Kind> scales = next;
      if (step + 1 < kSteps) next = own.of_neighbour(step + 1);
      operands_.add_step([&](int quarter) { return scales.operand(codes[step], quarter, layout); },
                         input_offset + step * gpu::kTileRowBytes, sums);
    }
  }

  const PackedMatrix& weight_;
  Share share_;
  const Ring& ring_;
  ptx::SharedAddress address_;
  int stage_ = 0;
  int rows_;
  const char* panel_;
  const char* input_;
  Place weight_place_;
  Place input_place_;
  InputOperands<T, 1> operands_;
};

}  // namespace unspool::cuda::mma
