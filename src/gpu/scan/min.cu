#include "unspool/gpu/scan.cuh"

namespace unspool::gpu::scanning {

UNSPOOL_SCAN_INSTANCES(template, Min);

}  // namespace unspool::gpu::scanning
