#include "checkpoint/formats/mxfp4.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace unspool {
namespace {

constexpr quant::WeightFormat kMxfp4Format{quant::FormatId::kMxfp4};
constexpr std::int64_t kMxfp4Group = kMxfp4Format.description().group_columns;

class Mxfp4Source final : public quant::CodeSource {
 public:
  Mxfp4Source(const Weight::Layout& layout, const FilePlace& codes, const FilePlace& exponents)
      : columns_(layout.columns),
        codes_(codes.part(layout.rows * columns_ / 2, layout.name)),
        exponents_(exponents.part(layout.rows * columns_ / kMxfp4Group, layout.name)) {}

  void read(std::span<const Read> rows) const override {
    const std::int64_t pairs = columns_ / 2;
    const std::int64_t groups = columns_ / kMxfp4Group;
    for (const auto& [row, to] : rows) {
      const auto* __restrict from = reinterpret_cast<const std::uint8_t*>(codes_.bytes.data()) + row * pairs;
      std::uint8_t* __restrict codes = to.codes;
      for (std::int64_t i = 0; i < pairs; ++i) {
        codes[2 * i] = from[i] & 15;
        codes[2 * i + 1] = from[i] >> 4;
      }
      std::copy_n(reinterpret_cast<const std::uint8_t*>(exponents_.bytes.data()) + row * groups, groups, to.groups);
    }
  }

  void drop_pages(std::int64_t first, std::int64_t count) const override {
    codes_.file->drop_pages(codes_.bytes.subspan(first * columns_ / 2, count * columns_ / 2));
    exponents_.file->drop_pages(
        exponents_.bytes.subspan(first * columns_ / kMxfp4Group, count * columns_ / kMxfp4Group));
  }

 private:
  std::int64_t columns_;
  FilePart codes_;
  FilePart exponents_;
};

}  // namespace

Weight mxfp4_weight(Weight::Layout layout, const FilePlace& codes, const FilePlace& exponents) {
  if (layout.columns % kMxfp4Group != 0) {
    refuse("{} has rows of {} values, but MXFP4 needs a multiple of {}", layout.name, layout.columns, kMxfp4Group);
  }
  auto source = std::make_shared<const Mxfp4Source>(layout, codes, exponents);
  return Weight::quantised(std::move(layout), kMxfp4Format, std::move(source));
}

}  // namespace unspool
