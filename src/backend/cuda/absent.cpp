// Takes the CUDA back end's place in a build without a toolkit.

#include "backend/cuda/cuda_backend.h"
#include "unspool/error.h"

namespace unspool::cuda {

std::optional<std::string> obstacle(int /*device*/) { return "this build has no CUDA code"; }

std::vector<Tier> tiers(int /*device*/) { return {}; }

std::string built_targets() { return {}; }

std::unique_ptr<Backend> make_backend(const Program& /*program*/, const BackendOptions& /*options*/, int device,
                                      std::unique_ptr<HostExperts> /*host*/) {
  throw Error(*obstacle(device));
}

KvCacheBudget measure(const Program& /*program*/, const BackendOptions& /*options*/, int device) {
  throw Error(*obstacle(device));
}

std::size_t driver_bytes(int device) { throw Error(*obstacle(device)); }

std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& /*program*/, const BackendOptions& /*options*/,
                                                     int device) {
  throw Error(*obstacle(device));
}

std::vector<std::vector<int>> expert_loads(const Backend& /*backend*/) { return {}; }

}  // namespace unspool::cuda
