// The first kernel of a pass: token embeddings and rotary angles.

#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/quantised/floats.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

struct Eight {
  float4 low;
  float4 high;
};

template <class T, bool kMayBeQuantised>
__device__ __forceinline__ Eight look_up(const PackedMatrix& table, int width, int row, int column) {
  if (!kMayBeQuantised || !table.is_quantised()) {
    const auto chunk = Chunk<T>::of_weight(packed_chunk<T>(table, row, column / 8));
    return {chunk.half(0), chunk.half(1)};
  }
  RowChunk chunk(table, row, column / 16, 0);
  const RowChunk second(table, row, column / 16, 1);
  Eight values{};
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    const float4 four = chunk.half(column / 8 % 2);
    chunk = second;
    // The codes that pad a row need not stand for zeros.
    const int left = width - column - 4 * i;
    values = {values.high,
              {left > 0 ? four.x : 0, left > 1 ? four.y : 0, left > 2 ? four.z : 0, left > 3 ? four.w : 0}};
  }
  return values;
}

/// Looks up and scales each row's token embedding, dequantising it if need be, and adds the position embedding if the
/// model has one. It also stores the token's id beside its KV cache page, and computes the row's RoPE angles.
///
/// A block takes one row. A thread takes eight values at a time, and one rotary pair; threads do not
/// synchronise. Latency is the limit: the time is one chain of dependent loads, from the row's input to its token to
/// the table.
template <class T, class A, bool kMayBeQuantised>
__global__ void __launch_bounds__(kThreads, 1) embed_kernel(EmbedParams p) {
  // Waiting first means that no later kernel of the pass starts, and reads the KV cache, before all earlier work is
  // done.
  ptx::await_predecessor();
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const RowInput input = p.inputs[row];
  const int token = input.token_slot < 0 ? input.token : p.token_slots[input.token_slot];
  if (gpu::thread_index() == 0 && input.page >= 0) {
    row_of(p.cached_tokens, input.page, kPageTokens)[input.position % kPageTokens] = token;
  }

  const int position_id = p.position_ids != nullptr ? p.position_ids[row] : input.position;
  for (int column = gpu::thread_index() * 8; column < p.tokens.columns; column += kThreads * 8) {
    const Eight values = look_up<T, kMayBeQuantised>(p.tokens, p.width, p.by_position ? position_id : token, column);
    float4 low = values.low * p.scale;
    float4 high = values.high * p.scale;
    if (p.positions.data != nullptr) {
      const Eight added = look_up<T, kMayBeQuantised>(p.positions, p.width, position_id, column);
      low = low + added.low;
      high = high + added.high;
    }
    float* to = row_of(p.output, row, p.tokens.columns) + column;
    store4(to, low);
    store4(to + 4, high);
    if (p.narrow_output == nullptr) continue;
    A* narrow = row_of(static_cast<A*>(p.narrow_output), row, p.tokens.columns) + column;
    store4(narrow, low);
    store4(narrow + 4, high);
  }

  // Counting down gives the rotary pairs to the threads that had no chunk above, if there are any.
#pragma unroll 1
  for (int index = kThreads - 1 - gpu::thread_index(); index < p.rotary_pairs; index += kThreads) {
    const RotaryPair pair = p.pairs[index];
    float sine = 0;
    float cosine = 0;
    sincosf(static_cast<float>(input.position) * (input.is_long != 0 ? pair.long_frequency : pair.frequency), &sine,
            &cosine);
    row_of(p.turns, row, p.rotary_pairs)[index] = {cosine * pair.magnitude, sine * pair.magnitude};
  }
}

}  // namespace

void embed(const gpu::Queue& queue, Precision precision, const EmbedParams& params) {
  with_types(precision, [&](auto stored, auto activation) {
    using T = decltype(stored);
    using A = decltype(activation);
    const bool has_codes = params.tokens.is_quantised() || params.positions.is_quantised();
    const auto kernel = has_codes ? embed_kernel<T, A, true> : embed_kernel<T, A, false>;
    gpu::launch("embed", kernel, {dim3(params.rows), kThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
