#include <cub/device/device_reduce.cuh>
#include <cub/device/device_run_length_encode.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_select.cuh>

#include "scan_peers.h"

namespace unspool::benchmark {

cudaError_t run_cub_scan(ScanCase work, const ScanArrays& a, void* scratch, std::size_t& bytes, cudaStream_t stream) {
  auto* out = static_cast<std::uint32_t*>(a.out);
  auto* floats = static_cast<float*>(a.out);
  auto* wide = static_cast<std::int64_t*>(a.out);
  switch (work) {
    case ScanCase::kExclusiveSum: return cub::DeviceScan::ExclusiveSum(scratch, bytes, a.items, out, a.count, stream);
    case ScanCase::kFloatSum: return cub::DeviceScan::InclusiveSum(scratch, bytes, a.floats, floats, a.count, stream);
    case ScanCase::kWideSum:
      return cub::DeviceScan::ExclusiveSum(scratch, bytes, reinterpret_cast<const std::uint64_t*>(a.items),
                                           static_cast<std::uint64_t*>(a.out), a.count, stream);
    case ScanCase::kReduce: return cub::DeviceReduce::Sum(scratch, bytes, a.floats, floats, a.count, stream);
    case ScanCase::kSegmentedScan:
      return cub::DeviceScan::InclusiveSumByKey(scratch, bytes, a.keys, a.floats, floats, a.count,
                                                cuda::std::equal_to<>{}, stream);
    case ScanCase::kSegmentedReduce:
      return cub::DeviceSegmentedReduce::Sum(scratch, bytes, a.floats, floats, a.segments, a.offsets, a.offsets + 1,
                                             stream);
    case ScanCase::kSelect:
      return cub::DeviceSelect::Flagged(scratch, bytes, a.items, a.flags, out, a.out_count, a.count, stream);
    case ScanCase::kEncode:
      return cub::DeviceRunLengthEncode::Encode(scratch, bytes, a.keys, a.out_keys, wide, a.out_count, a.count, stream);
    case ScanCase::kSumByKey:
      return cub::DeviceReduce::ReduceByKey(scratch, bytes, a.keys, a.out_keys, a.floats, floats, a.out_count,
                                            cuda::std::plus<>{}, a.count, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace unspool::benchmark
