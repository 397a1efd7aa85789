#include "unspool/gpu/scan.cuh"

namespace unspool::gpu::scanning {

UNSPOOL_SCAN_INSTANCES(template, Sum);

}  // namespace unspool::gpu::scanning
