// The second half of a product that is split along K.

#include "gpu/gemm/output.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

constexpr int kThreads = 128;

struct Params {
  Product product;
  Destination sums;
};

/// Adds the slices' sums in a fixed order, and stores the totals as the product's output. kWays lanes take four columns
/// of one row (of two rows for complex numbers). They take the slices in turn, and shuffles join their totals. The sums
/// are few, and lie in the L2 cache, so its latency is the limit.
template <class T, int kWays>
__global__ void __launch_bounds__(kThreads) join_slices_kernel(const Params p) {
  using Sum = SumOf<T>;
  using Total = std::conditional_t<std::is_integral_v<Sum>, std::int64_t, Sum>;
  ptx::release_successor();
  ptx::await_predecessor();
  const std::int64_t index = (std::int64_t{blockIdx.x} * kThreads + thread_index()) / kWays;
  const std::int64_t fours = p.sums.row_stride / 4;
  const std::int64_t line = index / fours * (p.product.output.kind == OutputKind::kComplex ? 2 : 1);
  const bool real = line / p.product.rows.lines < p.product.batches;
  const int batch = real ? static_cast<int>(line / p.product.rows.lines) : 0;
  const auto row = static_cast<int>(line % p.product.rows.lines);
  const int column = static_cast<int>(index % fours) * 4;
  const auto add = [](const Four<Total>& a, const auto& b) {
    return Four<Total>{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
  };
  const auto total_of = [&](int own_row) {
    const Sum* first = Placement<Sum>(p.sums, batch * p.product.slices).at(own_row, column);
    Four<Total> total{};
#pragma unroll 8
    for (int slice = lane_index() % kWays; slice < p.product.slices; slice += kWays) {
      const Four<Sum> sums = *reinterpret_cast<const Four<Sum>*>(first + slice * p.sums.batch_stride);
      total = add(total, sums);
    }
    return warp_reduce<kWays>(total, add);
  };
  const Four<Total> upper = total_of(row);
  const Four<Total> lower = p.product.output.kind == OutputKind::kComplex ? total_of(row + 1) : upper;
  if (!real || lane_index() % kWays != 0) return;
  with_output<T>(p.product, batch, [&](auto output) {
    if constexpr (decltype(output)::kComplex) {
      output.store(row, column, upper, lower);
    } else {
      output.store(row, column, upper);
    }
  });
}

}  // namespace

template <class T>
void join_slices(const Queue& queue, const Product& product, const Destination& sums) {
  const int ways = product.slices > 16 ? 8 : 1;
  const std::int64_t threads =
      ways * sums.batch_stride * product.batches / (product.output.kind == OutputKind::kComplex ? 8 : 4);
  launch("gemm::join_slices", ways == 1 ? join_slices_kernel<T, 1> : join_slices_kernel<T, 8>,
         {dim3(static_cast<unsigned>((threads + kThreads - 1) / kThreads)), kThreads}, queue, Params{product, sums});
}

template void join_slices<F16>(const Queue&, const Product&, const Destination&);
template void join_slices<BF16>(const Queue&, const Product&, const Destination&);
template void join_slices<std::int8_t>(const Queue&, const Product&, const Destination&);
template void join_slices<float>(const Queue&, const Product&, const Destination&);
template void join_slices<double>(const Queue&, const Product&, const Destination&);

}  // namespace unspool::gpu::gemm_kernels
