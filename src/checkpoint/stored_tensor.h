#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/mapped_file.h"

namespace unspool {

/// A row-major tensor that lies wholly inside its file.
struct StoredTensor {
  std::shared_ptr<const MappedFile> file;
  std::size_t offset = 0;
  std::vector<std::int64_t> shape;
  /// Unset for a type that no weight may have, such as that of a leftover mask.
  std::optional<DType> type;
  /// The type as the file names it.
  std::string type_name;
};

using TensorTable = std::map<std::string, StoredTensor>;

}  // namespace unspool
