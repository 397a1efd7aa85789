#pragma once

#include "support/driver.h"

namespace unspool::test {

/// Cuts a program wherever it can be cut, with its embedding on `first` and each layer on `rest`. Micro-batches are
/// tiny. A program without a cut is made whole by `rest`.
BackendFactory pipeline_of(const BackendFactory& first, const BackendFactory& rest);

}  // namespace unspool::test
