#include "checkpoint/quantised/scheme.h"

namespace unspool {

std::optional<quant::WeightFormat> Scheme::format(std::int64_t columns, const quant::Field& scale) const {
  using quant::FormatId;
  using quant::WeightFormat;
  if (numbers == Numbers::kNvfp4 || numbers == Numbers::kMxfp4) return code_format();
  // The largest power of two that divides a group. Its scale is repeated for each such run.
  const int run = groups(columns) == 1 ? kAll : group_columns & -group_columns;
  const bool is_wide = bits == 8;
  if (run >= 64 && is_symmetric) return WeightFormat{code_format().id, run};
  if (numbers == Numbers::kFp8 || run < 32 || scale.bits != 16) return std::nullopt;
  if (run >= 64) return WeightFormat{is_wide ? FormatId::kW8Zero : FormatId::kW4Zero, run};
  if (!is_symmetric && is_wide) return std::nullopt;
  if (!is_symmetric) return WeightFormat{FormatId::kW4Group32Zero};
  if (scale.encoding == quant::Encoding::kF16) return WeightFormat{is_wide ? FormatId::kQ80 : FormatId::kQ40};
  return WeightFormat{is_wide ? FormatId::kW8Group32 : FormatId::kW4Group32};
}

quant::WeightFormat Scheme::code_format() const {
  switch (numbers) {
    case Numbers::kFp8: return {quant::FormatId::kFp8};
    case Numbers::kNvfp4: return {quant::FormatId::kNvfp4};
    case Numbers::kMxfp4: return {quant::FormatId::kMxfp4};
    case Numbers::kInteger: break;
  }
  return {bits == 8 ? quant::FormatId::kW8 : quant::FormatId::kW4};
}

}  // namespace unspool
