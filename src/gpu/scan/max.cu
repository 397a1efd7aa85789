#include "unspool/gpu/scan.cuh"

namespace unspool::gpu::scanning {

UNSPOOL_SCAN_INSTANCES(template, Max);

}  // namespace unspool::gpu::scanning
