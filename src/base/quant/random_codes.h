#pragma once

#include <memory>

#include "base/quant/code_row.h"

namespace unspool::quant {

/// Made-up rows, each a function of the seed and its index. Every field varies, and the values have a mean near 0 and
/// about this deviation.
std::shared_ptr<const CodeSource> random_codes(WeightFormat format, std::int64_t columns, std::uint64_t seed,
                                               float deviation);

}  // namespace unspool::quant
