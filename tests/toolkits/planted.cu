// Kernels for test_binary_checks.py. Each is chosen by a macro, and all but SOUND must be rejected.
#include <cuda_fp16.h>

#if defined(SOUND)
__global__ void embed_kernel(float* x, const __half* widened) { sincosf(__half2float(*widened), x, x + 1); }
#elif defined(HALF_MULTIPLY)
__global__ void planted(__half2* x) { x[0] = __hmul2(x[1], x[2]); }
#elif defined(HALF_FMA)
__global__ void planted(__half2* x) { x[0] = __hfma2(x[1], x[2], x[3]); }
#elif defined(LOCAL_ARRAY)
__global__ void planted(int* x) {
  int table[1024] = {};
  table[x[0]] = 1;
  x[0] = table[x[1]];
}
#elif defined(SPILL)
// Two blocks of 1,024 threads leave 32 registers to each.
__global__ void __launch_bounds__(1024, 2) SPILL(volatile float* x) {
  float held[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
}
#endif
