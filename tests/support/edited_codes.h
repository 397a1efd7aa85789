#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/weight.h"

namespace unspool::test {

/// A quantised weight whose rows are those of another, after `edit` has changed their fields.
inline Weight edit_codes(const Weight& weight, const std::function<void(std::int64_t, const quant::CodeRow&)>& edit) {
  struct Stored final : quant::CodeSource {
    Stored(quant::WeightFormat format, const Weight& from)
        : layout(format, from.columns()), columns(from.columns()), bytes(from.rows() * layout.bytes) {}

    void read(std::span<const Read> rows) const override {
      for (const auto& [row, to] : rows) {
        const quant::CodeRow from = layout.row(bytes.data(), row);
        std::copy_n(from.blocks, layout.blocks, to.blocks);
        std::copy_n(from.groups, layout.groups, to.groups);
        std::copy_n(from.codes, columns, to.codes);
      }
    }

    quant::CodeRowLayout layout;
    std::int64_t columns;
    mutable std::vector<std::byte> bytes;
  };
  const quant::WeightFormat format = weight.format().value();  // NOLINT(bugprone-unchecked-optional-access)
  auto stored = std::make_shared<Stored>(format, weight);
  weight.read_codes(0, weight.rows(), stored->bytes.data());
  for (std::int64_t row = 0; row < weight.rows(); ++row) edit(row, stored->layout.row(stored->bytes.data(), row));
  return Weight::quantised({weight.name(), weight.type(), weight.rows(), weight.columns()}, format, std::move(stored));
}

}  // namespace unspool::test
