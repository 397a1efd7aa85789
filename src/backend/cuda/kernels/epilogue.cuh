#pragma once

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/cache_values.cuh"

namespace unspool::cuda {

/// The epilogue of every matrix product. For four consecutive columns it adds the bias, and then applies the
/// activation, the residual, or RoPE and the write to the KV cache. The work is in three parts (the constructor, load()
/// and store()) so that a kernel can start each load long before it needs the result. T is the stored format, and A
/// that of activations.
template <class T, class A = T>
class Epilogue {
 public:
  using Kind = LinearOutput::Kind;

  struct RowOperands {
    /// The addend, or a cosine and a sine for each of two pairs.
    float4 values;
    int page;
    int position;
  };

  /// Reads only weights, so it can come before ptx::await_predecessor().
  __device__ Epilogue(const LinearOutput& output, int column)
      : out_(&output),
        column_(output.first_column + column),
        bias_(output.bias != nullptr ? load4(output.bias + column_) : float4{}) {
    if (out_->kind != Kind::kQueriesAndCache) return;
    const KvCacheLayer& cache = out_->cache;
    // Counts key heads and then value heads, and is negative for a query.
    const int head = column_ / cache.head_size - out_->heads;
    const int in_head = column_ % cache.head_size;
    const int part = head < cache.kv_heads ? 0 : 1;
    first_pair_ = part == 0 ? in_head / 2 : out_->rotary_pairs;
    target_ = head < 0 ? Target::kQuery : head < 2 * cache.kv_heads ? Target::kCache : Target::kNowhere;
    if (target_ != Target::kCache) return;
    // Kept as an offset instead, it changes the streamed product's registers, and a small int4 model loses 2%.
    const int in_page = cache.run_start(head - part * cache.kv_heads, part) + in_head;
    in_first_page_ = static_cast<char*>(cache.data) + in_page * (cache.is_fp8 ? 1 : sizeof(T));
  }

  __device__ __forceinline__ RowOperands load(int row) const {
    RowOperands operands{};
    if (out_->kind == Kind::kQueriesAndCache) {
      const float2* turns = row_of(out_->turns, row, out_->turn_stride);
      const float2 first = first_pair_ < out_->rotary_pairs ? turns[first_pair_] : float2{1, 0};
      const float2 second = first_pair_ + 1 < out_->rotary_pairs ? turns[first_pair_ + 1] : float2{1, 0};
      operands.values = float4{first.x, first.y, second.x, second.y};
      operands.page = out_->inputs[row].page;
      operands.position = out_->inputs[row].position;
    } else if (out_->addend != nullptr) {
      operands.values = load4(row_of(out_->addend, row, out_->stride) + column_);
    }
    return operands;
  }

  __device__ float4 bias() const { return bias_; }

  __device__ __forceinline__ void store(int row, float4 sums, const RowOperands& operands) const {
    const float4 y = sums + bias_;
    if (out_->kind == Kind::kFloat) {
      store4(row_of(static_cast<float*>(out_->values), row, out_->stride) + column_,
             add_scaled(operands.values, y, out_->scale));
      return;
    }
    A* activations = row_of(static_cast<A*>(out_->values), row, out_->stride);
    if (out_->kind == Kind::kQueriesAndCache) {
      store_rotated(activations, y, operands);
      return;
    }
    const float2 even = activate(out_->nonlinearity, {y.x, y.z});
    if (out_->kind == Kind::kGated) {
      store2(activations + column_ / 2, even.x * y.y, even.y * y.w);
    } else {
      const float2 odd = activate(out_->nonlinearity, {y.y, y.w});
      store4(activations + column_, {even.x, odd.x, even.y, odd.y});
    }
  }

 private:
  enum class Target { kQuery, kCache, kNowhere };

  __device__ __forceinline__ void store_rotated(A* queries, float4 y, const RowOperands& operands) const {
    const float4 turn = operands.values;
    const float4 rotated{fmaf(y.x, turn.x, -y.y * turn.y), fmaf(y.y, turn.x, y.x * turn.y),
                         fmaf(y.z, turn.z, -y.w * turn.w), fmaf(y.w, turn.z, y.z * turn.w)};
    if (target_ == Target::kQuery) {
      store4(queries + column_, rotated);
    } else if (target_ == Target::kCache && operands.page >= 0) {
      KvCacheLayer own_columns = out_->cache;
      own_columns.data = in_first_page_;
      store_in_cache<T>(own_columns, operands.page, operands.position, 0, rotated);
    }
  }

  const LinearOutput* out_;
  int column_;
  float4 bias_;
  Target target_ = Target::kNowhere;
  /// Past the last pair where these columns are not rotated.
  int first_pair_ = 0;
  char* in_first_page_ = nullptr;
};

}  // namespace unspool::cuda
