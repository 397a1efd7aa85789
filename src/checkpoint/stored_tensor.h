#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace unspool {

struct ElementType {
  /// As the file names it.
  std::string name;
  std::int64_t bytes = 0;
  /// Unset for a type that no weight may have, such as that of a leftover mask. Doubles become f32.
  std::optional<DType> weight_type;
};

/// Some bytes of a weight file.
struct FileRegion {
  std::size_t size = 0;
  /// Gives a view of the file itself, or for a compressed region of memory that lives as long as this function does.
  std::function<std::string_view()> read;
  bool is_compressed = false;

  static FileRegion in_place(std::string_view bytes) {
    return {bytes.size(), [bytes] { return bytes; }};
  }
};

/// A tensor whose elements all lie inside its storage. It is a view of the file that it was read from.
struct StoredTensor {
  FileRegion storage;
  ElementType type;
  std::vector<std::int64_t> shape;
  /// Both count elements. No strides mean row-major.
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;

  /// Whether the elements follow each other without gaps, the last index changing fastest, or the first.
  bool is_row_major() const;
  bool is_column_major() const;
  /// A row-major copy. Only for a weight's type. Throws InputError for a damaged compressed storage, and for strides
  /// that blow a small storage up to a huge tensor.
  std::vector<float> to_floats() const;
};

using TensorTable = std::map<std::string, StoredTensor>;

}  // namespace unspool
