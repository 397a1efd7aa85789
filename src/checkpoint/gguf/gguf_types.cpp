#include "checkpoint/gguf/gguf_types.h"

#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "checkpoint/gguf/gguf_blocks.h"
#include "checkpoint/gguf/gguf_grid_blocks.h"

namespace unspool {
namespace {

using quant::FormatId;

constexpr int kGgufSuperBlock = 256;

template <gguf::BlockDecoder kDecode, FormatId kId, int kColumns, int kBytes>
void decode_gguf_row(const std::uint8_t* row, std::int64_t blocks, quant::CodeRow to) {
  constexpr int kGroups = kColumns / quant::describe(kId).group_columns;
  for (std::int64_t i = 0; i < blocks; ++i) {
    const std::uint32_t word = kDecode(row + i * kBytes, to.groups + i * kGroups, to.codes + i * kColumns);
    if constexpr (kColumns == kGgufSuperBlock) to.blocks[i] = word;
  }
}

template <gguf::BlockDecoder kDecode, FormatId kId, int kColumns, int kBytes>
constexpr GgufType quantised_type(std::uint32_t id, std::string_view name) {
  const quant::WeightFormat format{kId, kColumns == kGgufSuperBlock ? kColumns : quant::WeightFormat::kWholeRow};
  return {id, name, kColumns, kBytes, DType::kBF16, format, decode_gguf_row<kDecode, kId, kColumns, kBytes>};
}

constexpr std::array kGgufTypes = {
    GgufType{0, "F32", 1, 4, DType::kF32},
    GgufType{1, "F16", 1, 2, DType::kF16},
    GgufType{30, "BF16", 1, 2, DType::kBF16},
    quantised_type<gguf::decode_q4_0, FormatId::kQ40, 32, 18>(2, "Q4_0"),
    quantised_type<gguf::decode_q4_1, FormatId::kQ41, 32, 20>(3, "Q4_1"),
    quantised_type<gguf::decode_q5_0, FormatId::kQ50, 32, 22>(6, "Q5_0"),
    quantised_type<gguf::decode_q5_1, FormatId::kQ51, 32, 24>(7, "Q5_1"),
    quantised_type<gguf::decode_q8_0, FormatId::kQ80, 32, 34>(8, "Q8_0"),
    quantised_type<gguf::decode_q2_k, FormatId::kQ2K, 256, 84>(10, "Q2_K"),
    quantised_type<gguf::decode_q3_k, FormatId::kQ3K, 256, 110>(11, "Q3_K"),
    quantised_type<gguf::decode_q4_k, FormatId::kQ4K, 256, 144>(12, "Q4_K"),
    quantised_type<gguf::decode_q5_k, FormatId::kQ5K, 256, 176>(13, "Q5_K"),
    quantised_type<gguf::decode_q6_k, FormatId::kQ6K, 256, 210>(14, "Q6_K"),
    quantised_type<gguf::decode_iq1_s, FormatId::kWideIq1, 256, 50>(19, "IQ1_S"),
    quantised_type<gguf::decode_iq1_m, FormatId::kWideIq1, 256, 56>(29, "IQ1_M"),
    quantised_type<gguf::decode_iq2_xxs, FormatId::kWideIq2, 256, 66>(16, "IQ2_XXS"),
    quantised_type<gguf::decode_iq2_xs, FormatId::kWideIq2, 256, 74>(17, "IQ2_XS"),
    quantised_type<gguf::decode_iq2_s, FormatId::kWideIq2, 256, 82>(22, "IQ2_S"),
    quantised_type<gguf::decode_iq3_xxs, FormatId::kWideIq3Xxs, 256, 98>(18, "IQ3_XXS"),
    quantised_type<gguf::decode_iq3_s, FormatId::kWideIq3S, 256, 110>(21, "IQ3_S"),
    quantised_type<gguf::decode_q4_0, FormatId::kIq4Nl, 32, 18>(20, "IQ4_NL"),
    quantised_type<gguf::decode_iq4_xs, FormatId::kIq4Xs, 256, 136>(23, "IQ4_XS"),
    quantised_type<gguf::decode_mxfp4, FormatId::kMxfp4, 32, 17>(39, "MXFP4"),
    quantised_type<gguf::decode_nvfp4, FormatId::kNvfp4, 64, 36>(40, "NVFP4"),
    quantised_type<gguf::decode_f8_e4m3, FormatId::kFp8, 1, 1>(43, "F8_E4M3"),
};

/// Only for messages.
constexpr auto kOtherGgufTypes = std::to_array<std::pair<std::uint32_t, std::string_view>>({
    {4, "Q4_2"},        {5, "Q4_3"},        {9, "Q8_1"},   {15, "Q8_K"},  {24, "I8"},
    {25, "I16"},        {26, "I32"},        {27, "I64"},   {28, "F64"},   {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},   {33, "Q4_0_8_8"},   {34, "TQ1_0"}, {35, "TQ2_0"}, {36, "IQ4_NL_4_4"},
    {37, "IQ4_NL_4_8"}, {38, "IQ4_NL_8_8"}, {41, "Q1_0"},  {42, "Q2_0"},
});

class GgufCodes final : public quant::CodeSource {
 public:
  GgufCodes(const GgufTensor& tensor, std::int64_t rows, std::vector<float> scales)
      : type_(*tensor.type),
        data_(tensor.data),
        blocks_(tensor.shape.back() / type_.block_columns),
        row_bytes_(type_.row_bytes(tensor.shape.back())),
        rows_per_scale_(rows / std::ssize(scales)),
        scales_(std::move(scales)) {}

  void read(std::span<const Read> rows) const override {
    const bool is_scaled = type_.takes_scales();
    for (const auto& [row, to] : rows) {
      type_.decode(reinterpret_cast<const std::uint8_t*>(data_.bytes.data()) + row * row_bytes_, blocks_, to);
      if (is_scaled) to.blocks[0] = std::bit_cast<std::uint32_t>(scales_[row / rows_per_scale_]);
    }
  }

  void drop_pages(std::int64_t first, std::int64_t count) const override {
    data_.file->drop_pages(data_.bytes.subspan(first * row_bytes_, count * row_bytes_));
  }

  double widened_from() const override {
    const bool has_wider_codes = type_.format && type_.format->description().code.bits > type_.bits_per_weight();
    return has_wider_codes ? type_.bits_per_weight() : 0;
  }

 private:
  const GgufType& type_;
  FilePart data_;
  std::int64_t blocks_;
  std::int64_t row_bytes_;
  std::int64_t rows_per_scale_;
  std::vector<float> scales_;
};

}  // namespace

bool GgufType::takes_scales() const {
  return format && format->description().block.bits() > 0 && format->block_columns == quant::WeightFormat::kWholeRow;
}

const GgufType& gguf_type_of(std::uint32_t id, std::string_view what) {
  for (const GgufType& type : kGgufTypes) {
    if (type.id == id) return type;
  }
  std::string name = fmt::format("number {}", id);
  for (const auto& [other, other_name] : kOtherGgufTypes) {
    if (other == id) name = other_name;
  }
  std::string supported;
  for (const GgufType& type : kGgufTypes) supported.append(supported.empty() ? "" : ", ").append(type.name);
  refuse("{} has type {}, but the supported types are {}", what, name, supported);
}

Weight gguf_weight(std::string name, const GgufTensor& tensor, std::vector<float> scales) {
  const GgufType& type = *tensor.type;
  const auto& [file, bytes] = tensor.data;
  const std::int64_t columns = tensor.shape.back();
  const std::int64_t rows = std::ssize(bytes) / type.row_bytes(columns);
  if (scales.empty() || rows % std::ssize(scales) != 0) fail("{} cannot have {} scales", name, scales.size());
  Weight::Layout layout{std::move(name), type.compute_type, rows, columns};
  if (!type.format) return Weight::mapped(std::move(layout), file, bytes.data() - file->bytes().data());
  return Weight::quantised(std::move(layout), *type.format,
                           std::make_shared<const GgufCodes>(tensor, rows, std::move(scales)));
}

}  // namespace unspool
