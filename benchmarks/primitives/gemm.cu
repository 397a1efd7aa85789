#include <cublas_v2.h>

#include <cstdlib>
#include <string>

#include "benchmark.h"
#include "unspool/gpu/gemm.h"
#include "unspool/gpu/ptx/ptx.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::benchmark {
namespace {

using gpu::BF16;
using gpu::Complex;
using gpu::F16;
using gpu::Op;

template <class T>
struct Fill {
  T* values;
  std::size_t count;
};

/// Uniform over (-1, 1), or over all bytes. Zeros would draw less power, and run faster.
template <class T>
__global__ void fill(Fill<T> p) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.count; i += gridDim.x * blockDim.x) {
    std::uint64_t bits = (i + reinterpret_cast<std::uintptr_t>(p.values)) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    const float value = static_cast<float>(bits >> 40) * 0x1p-23F - 1;
    if constexpr (sizeof(T) == 2) {
      p.values[i].bits = gpu::ptx::pack<T>(value, 0);
    } else {
      p.values[i] = static_cast<T>(sizeof(T) == 1 ? value * 127 : value);
    }
  }
}

template <class Part>
gpu::Buffer random_values(std::size_t bytes) {
  gpu::Buffer buffer = gpu::Buffer::on_device(bytes);
  gpu::launch("fill", fill<Part>, {dim3(1024), 256}, {}, Fill<Part>{buffer.as<Part>(), bytes / sizeof(Part)});
  return buffer;
}

struct Types {
  const char* name;
  cudaDataType in;
  cudaDataType out;
  cublasComputeType_t compute;
};

/// As a layer multiplies: `rows` inputs of `depth` values by a weight of [outputs, depth]. BLAS calls that TN.
struct Shape {
  int rows;
  int outputs;
  int depth;
  Op weight = Op::kTranspose;
};

template <class In, class Out, class Part = In>
void compare(const Types& types, const Shape& shape) {
  const int m = shape.outputs;
  const int n = shape.rows;
  const int k = shape.depth;
  const bool transposed = shape.weight != Op::kNone;
  const gpu::Buffer a = random_values<Part>(sizeof(In) * m * k);
  const gpu::Buffer b = random_values<Part>(sizeof(In) * n * k);
  const gpu::Buffer c = gpu::Buffer::on_device(sizeof(Out) * m * n);
  const gpu::Gemm<In, Out> problem{
      m, n, k, {a.as<In>(), transposed ? k : m, shape.weight}, {b.as<In>(), k}, {c.as<Out>(), m}};
  const std::size_t bytes = gpu::scratch_bytes([&](gpu::On on) { gpu::gemm(problem, on); });
  const gpu::Buffer scratch = gpu::Buffer::on_device(bytes);

  // The workspace that NVIDIA recommends for Hopper.
  const gpu::Buffer workspace = gpu::Buffer::on_device(std::size_t{32} << 20);
  static cublasHandle_t handle = nullptr;
  if (handle == nullptr && cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) throw Error("cuBLAS did not start");
  const Work ours = [&](cudaStream_t stream) { gpu::gemm(problem, {stream, scratch.data(), bytes}); };
  const Work peer = [&](cudaStream_t stream) {
    cublasSetStream(handle, stream);
    cublasSetWorkspace(handle, workspace.data(), workspace.size());
    const cublasStatus_t status =
        cublasGemmEx(handle, transposed ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &problem.alpha, a.data(),
                     types.in, transposed ? k : m, b.data(), types.in, k, &problem.beta, c.data(), types.out, m,
                     types.compute, CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) throw Error(std::string("cuBLAS refused ") + types.name);
  };
  // The card slows as it warms, so each side goes both first and last.
  const double ours_first = time_us(ours);
  const double peer_us = (time_us(peer) + time_us(peer)) / 2;
  const double ours_us = (ours_first + time_us(ours)) / 2;
  const double operations = (std::is_same_v<In, Part> ? 2.0 : 8.0) * m * n * k;
  report({std::string("gemm ") + types.name + " " + std::to_string(n) + "x" + std::to_string(m) + "x" +
              std::to_string(k) + (transposed ? "" : " NN"),
          ours_us, "cuBLAS", peer_us, bytes, workspace.size(),
          std::to_string(static_cast<int>(operations / ours_us / 1e6)) + " TFLOP/s"});
}

constexpr Shape kCube{4096, 4096, 4096};
constexpr Types kBF16{"bf16", CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F};
constexpr Types kF16{"f16", CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F};

const Group kHalves("gemm", [] {
  for (const Shape& shape : {kCube, {8192, 8192, 8192}, {2048, 17920, 1536}, {4096, 4096, 4096, Op::kNone}}) {
    compare<BF16, BF16>(kBF16, shape);
    compare<F16, F16>(kF16, shape);
  }
  for (const Shape& shape : {Shape{4096, 4097, 4095}, {1024, 50257, 768}}) compare<BF16, BF16>(kBF16, shape);
});

const Group kSmall("gemm-small", [] {
  for (const Shape& shape : {Shape{512, 512, 512}, {128, 128, 65536}, {512, 512, 16384}, {16, 4096, 4096}})
    compare<BF16, BF16>(kBF16, shape);
  compare<float, float>({"f32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F}, {128, 128, 65536});
});

const Group kOthers("gemm-pairs", [] {
  using std::int8_t;
  compare<float, float>({"f32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F}, kCube);
  compare<float, float>({"f32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F}, {4096, 4096, 4096, Op::kNone});
  compare<F16, float>({"f16 to f32", CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F}, kCube);
  compare<BF16, float>({"bf16 to f32", CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F}, kCube);
  constexpr Shape kSmaller{2048, 2048, 2048};
  compare<int8_t, std::int32_t>({"i8 to i32", CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I}, kSmaller);
  compare<int8_t, float>({"i8 to f32", CUDA_R_8I, CUDA_R_32F, CUBLAS_COMPUTE_32F}, kSmaller);
  compare<double, double>({"f64", CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F}, kSmaller);
  compare<double, double>({"f64", CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F}, {2048, 2048, 2048, Op::kNone});
  compare<Complex<float>, Complex<float>, float>({"c32", CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F}, kSmaller);
  compare<Complex<double>, Complex<double>, double>({"c64", CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F}, kSmaller);
  compare<Complex<int8_t>, Complex<float>, int8_t>({"c8 to c32", CUDA_C_8I, CUDA_C_32F, CUBLAS_COMPUTE_32F}, kSmaller);
});

}  // namespace
}  // namespace unspool::benchmark
