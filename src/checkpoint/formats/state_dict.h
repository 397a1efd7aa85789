#pragma once

// What the values of a pickle mean to PyTorch.

#include <cstdint>
#include <functional>
#include <string_view>

#include "checkpoint/formats/pickle.h"
#include "checkpoint/stored_tensor.h"

namespace unspool {

/// Whether a dict of tensors may name this global.
bool is_state_dict_global(std::string_view name);

/// How a pickle refers to a storage, which lies outside it.
struct StorageId {
  std::string_view key;
  ElementType type;
  std::int64_t elements = 0;

  std::int64_t bytes() const { return elements * type.bytes; }
};

/// `value` is of the persistent kind. Throws InputError.
StorageId read_storage_id(const Pickle::Value& value);

/// The tensors of a dict; its other entries are passed over. `find_storage` gives a region by its key. Throws
/// InputError, also where there is no tensor.
TensorTable read_state_dict(const Pickle::Value& dict, const std::function<FileRegion(std::string_view)>& find_storage);

}  // namespace unspool
