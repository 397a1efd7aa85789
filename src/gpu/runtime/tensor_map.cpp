#include "unspool/gpu/runtime/tensor_map.h"

#include <cstring>

#include "unspool/gpu/runtime/check.h"

#if CUDART_VERSION >= 12000
#include <cuda.h>

namespace unspool::gpu {
namespace {

using Encode = decltype(&cuTensorMapEncodeTiled);

/// Looked up at run time, so that a program does not link to the driver.
Encode find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), "find ", kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), "find ", kName);
#endif
  if (function == nullptr) throw Error(std::string("the NVIDIA driver has no ") + kName);
  return reinterpret_cast<Encode>(function);
}

CUtensorMapDataType type_of(int value_bytes) {
  if (value_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return value_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

}  // namespace

TensorMap map_tensor(const TensorShape& shape) {
  static const Encode encode = find_encoder();
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::uint64_t extents[] = {wide(shape.extents[0]), wide(shape.extents[1]), wide(shape.extents[2])};
  const std::uint64_t strides[] = {wide(shape.strides[0]), wide(shape.strides[1])};
  const std::uint32_t box[] = {static_cast<std::uint32_t>(shape.box[0]), static_cast<std::uint32_t>(shape.box[1]), 1};
  const std::uint32_t steps[] = {1, 1, 1};
  CUtensorMap encoded;
  const auto status =
      encode(&encoded, type_of(shape.value_bytes), 3, const_cast<void*>(shape.data), extents, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, shape.swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw Error("the NVIDIA driver refused a tensor map (error " + std::to_string(status) + ")");
  TensorMap map;
  static_assert(sizeof map == sizeof encoded);
  std::memcpy(&map, &encoded, sizeof map);
  return map;
}

}  // namespace unspool::gpu
#endif
