// The primitives in a build without CUDA.

#include "c_api/status.h"

namespace {

unspool_status no_cuda() {
  return unspool::c_api::status_of([] {
    throw unspool::c_api::NoGpu(
        "this build of unspool has no GPU code: build it with a CUDA toolkit and -DUNSPOOL_CUDA=ON");
  });
}

}  // namespace

unspool_status unspool_sort(unspool_type, const void*, void*, int64_t, int64_t, unspool_order, const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_sort_pairs(unspool_type, const void*, void*, size_t, const void*, void*, int64_t, int64_t,
                                  unspool_order, const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_argsort(unspool_type, const void*, int64_t*, int64_t, int64_t, unspool_order,
                               const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_top_k(unspool_type, const void*, void*, int32_t*, int64_t, int64_t, int64_t, unspool_order,
                             const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_inclusive_scan(unspool_type, const void*, void*, int64_t, int64_t, unspool_combine,
                                      const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_exclusive_scan(unspool_type, const void*, void*, int64_t, int64_t, unspool_combine,
                                      const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_gemm(unspool_type, unspool_type, int64_t, int64_t, int64_t, int64_t, unspool_scalar,
                            unspool_gemm_input, unspool_gemm_input, unspool_scalar, unspool_gemm_output,
                            const unspool_on*) {
  return no_cuda();
}

unspool_status unspool_sample(unspool_type, const void*, int32_t*, float*, int64_t, int64_t, unspool_sampling,
                              const unspool_on*) {
  return no_cuda();
}
