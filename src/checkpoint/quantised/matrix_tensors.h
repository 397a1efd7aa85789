#pragma once

#include <optional>
#include <string>

#include "checkpoint/mapped_tensors.h"
#include "checkpoint/quantised/quantisation_config.h"
#include "checkpoint/tensor_source.h"

namespace unspool {

/// Whether the tensor is stored under its own name, or under one that a quantiser gives to its codes.
bool stores_matrix(const MappedTensors& tensors, const std::string& name);
/// As TensorSource::is_packed.
bool packs_matrix(const MappedTensors& tensors, const std::string& name);

/// A matrix, or all the rows of a stack, if it is stored quantised. The stored tensors decide that, and which of the
/// config's schemes they are in. Throws InputError, naming a tensor, where they fit none.
std::optional<Weight> read_quantised(const MappedTensors& tensors, const QuantisationConfig& config,
                                     const TensorRequest& request);

}  // namespace unspool
