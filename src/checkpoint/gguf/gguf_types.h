#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/weight.h"
#include "checkpoint/gguf/gguf_file.h"

namespace unspool {

/// A type of tensor. To add one, write its row in gguf_types.cpp and its decoder of a block in gguf_blocks.h.
struct GgufType {
  std::uint32_t id = 0;
  std::string_view name;
  /// A row is made of whole blocks.
  int block_columns = 1;
  int block_bytes = 0;
  /// What a weight of this type is meant to be computed in.
  DType compute_type = DType::kBF16;
  /// The rest is only for quantised types.
  std::optional<quant::WeightFormat> format{};
  void (*decode)(const std::uint8_t* row, std::int64_t blocks, quant::CodeRow to) = nullptr;

  std::int64_t row_bytes(std::int64_t columns) const { return columns / block_columns * block_bytes; }
  double bits_per_weight() const { return 8.0 * block_bytes / block_columns; }
  /// Whether the format has a scale for a whole row, which a tensor of its own may give.
  bool takes_scales() const;
};

/// Throws InputError for a type without a decoder, in a message that starts with `what`.
const GgufType& gguf_type_of(std::uint32_t id, std::string_view what);

/// The rows of a tensor, whatever its rank. If its type takes_scales(), `scales` multiply equal runs of rows.
Weight gguf_weight(std::string name, const GgufTensor& tensor, std::vector<float> scales = {1});

}  // namespace unspool
