#pragma once

// How one warp multiplies a few rows by one panel of a stack, along all of K.

#include <algorithm>

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "backend/cuda/kernels/mma/float_stream.cuh"
#include "backend/cuda/kernels/mma/quantised_stream.cuh"

namespace unspool::cuda::mma {

/// A warp's product of up to eight rows, through a FloatStream or a QuantisedStream.
template <class Stream>
class PanelStream {
 public:
  using T = typename Stream::T;

  /// The deepest ring for up to `rows` rows that fits in `bytes`, and is no deeper than the weight.
  static Ring ring_within(const gpu::Queue& queue, int bytes, const PackedMatrix& weight, int rows) {
    Ring ring = Stream::stage(weight, rows, bytes / Ring::fewest_stages(queue.limits));
    ring.stages =
        std::clamp(bytes / ring.stage_bytes, 1, std::min(Ring::kMaxStages, divide_up(weight.steps(), ring.steps)));
    return ring;
  }

  __device__ __forceinline__ PanelStream(const PackedStack& weight, int panel, const T* input, int rows,
                                         const Ring& ring)
      : weight_(weight),
        ring_(ring),
        stream_(weight.all, Share::whole_panel(weight.all, panel), ring, {reinterpret_cast<const char*>(input), rows}),
        panel_(panel),
        rows_(rows) {}

  /// It comes once, before the ring is filled.
  __device__ __forceinline__ void choose(int group) {
    group_ = group;
    stream_.skip_panels(group * weight_.panels_each());
  }

  /// As fill_ring().
  __device__ __forceinline__ void fill(bool with_weights, bool with_inputs) {
    fill_ring(stream_, ring_, with_weights, with_inputs);
  }

  /// First calls `prepare`, after which the ring must be full. Leaves the sums at the start of the warp's ring, as
  /// [row][column], and gives that place.
  template <class Prepare>
  __device__ __forceinline__ float* multiply(Prepare prepare) {
    auto* shared = reinterpret_cast<float*>(row_of(ptx::shared_memory(), gpu::warp_index(), ring_.bytes()));
    if (!Stream::kRehearses) prepare();
#pragma unroll 1
    for (int panels = Stream::kRehearses ? ring_.no_panels() : 1;; ++panels) {
      stream_.template multiply<Ring::kMaxStages>(
          panels, [&](int /*panel*/, const auto& sums) { share_sums(sums, rows_, shared); });
      if (panels > 0) break;
      prepare();
    }
    ptx::sync_warp();
    return shared;
  }

  /// Multiplies, and stores the rows from `first_row` on.
  template <class Prepare>
  __device__ __forceinline__ void finish(const GroupOutput& output, int first_row, Prepare prepare) {
    const int lane = gpu::lane_index();
    const int column = panel_ * PackedMatrix::kPanelRows + lane % 4 * 4;
    float4 bias{};
    const float* sums = multiply([&] {
      prepare();
      bias = GroupEpilogue<T>::bias_at(weight_, group_, column);
    });
    const GroupEpilogue<T> epilogue(output, weight_, column, bias);
    if (lane / 4 < rows_) epilogue.store(first_row + lane / 4, load4(row_of(sums, lane, 4)));
  }

 private:
  const PackedStack& weight_;
  const Ring& ring_;
  Stream stream_;
  int group_ = 0;
  int panel_;
  int rows_;
};

/// Calls `function` with a null pointer to the PanelStream for a stack and up to kRows rows.
template <int kRows, class Function>
void with_panel_stream(Format format, const PackedStack& weight, Function function) {
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    if (!weight.all.is_quantised()) return function(static_cast<PanelStream<FloatStream<T, kRows>>*>(nullptr));
    with_common_formats({{weight.all}}, [&](auto formats) {
      function(static_cast<PanelStream<QuantisedStream<T, decltype(formats)>>*>(nullptr));
    });
  });
}

}  // namespace unspool::cuda::mma
