#include "unspool/gpu/select.cuh"

namespace unspool::gpu::scanning {

UNSPOOL_SELECT_INSTANCES(template, std::uint8_t);
UNSPOOL_SELECT_INSTANCES(template, std::uint16_t);
UNSPOOL_SELECT_INSTANCES(template, std::uint32_t);
UNSPOOL_SELECT_INSTANCES(template, std::uint64_t);
UNSPOOL_SUM_BY_KEY_INSTANCES(template, std::uint32_t);
UNSPOOL_SUM_BY_KEY_INSTANCES(template, std::uint64_t);

}  // namespace unspool::gpu::scanning
