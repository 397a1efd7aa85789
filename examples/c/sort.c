// Sorts on a GPU, with a stream and scratch of its own. The CUDA runtime supplies those.
//
//     nvcc sort.c $(pkg-config --cflags --libs unspool) -o sort

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <unspool/c_api.h>

static void check(unspool_status status) {
  if (status == UNSPOOL_OK) return;
  fprintf(stderr, "%s\n", unspool_last_error());
  exit(1);
}

static void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(1);
}

int main(void) {
  float numbers[4] = {3, 1, 4, 2};
  void* keys = NULL;
  void* sorted = NULL;
  void* scratch = NULL;
  cudaStream_t stream = NULL;
  check_cuda(cudaStreamCreate(&stream));
  check_cuda(cudaMalloc(&keys, sizeof numbers));
  check_cuda(cudaMalloc(&sorted, sizeof numbers));
  check_cuda(cudaMemcpyAsync(keys, numbers, sizeof numbers, cudaMemcpyHostToDevice, stream));

  size_t bytes = 0;
  const unspool_on measure = {.needed_bytes = &bytes};
  check(unspool_sort(UNSPOOL_F32, NULL, NULL, 1, 4, UNSPOOL_ASCENDING, &measure));
  check_cuda(cudaMalloc(&scratch, bytes));

  const unspool_on on = {.device = 0, .stream = stream, .scratch = scratch, .scratch_bytes = bytes};
  check(unspool_sort(UNSPOOL_F32, keys, sorted, 1, 4, UNSPOOL_ASCENDING, &on));

  check_cuda(cudaMemcpyAsync(numbers, sorted, sizeof numbers, cudaMemcpyDeviceToHost, stream));
  check_cuda(cudaStreamSynchronize(stream));
  printf("%g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);
  check_cuda(cudaFree(scratch));
  check_cuda(cudaFree(sorted));
  check_cuda(cudaFree(keys));
  check_cuda(cudaStreamDestroy(stream));
  return 0;
}
