#include "models/gguf/column_runs.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

namespace unspool::gguf {
namespace {

constexpr int kSmallestBlock = 64;

class GatheredRuns final : public quant::CodeSource {
 public:
  /// A block of `stored` may become several of `block_columns`, which repeat its word.
  GatheredRuns(Weight weight, std::vector<std::int64_t> order, quant::WeightFormat stored, int block_columns)
      : weight_(std::move(weight)), order_(std::move(order)), stored_(stored), block_columns_(block_columns) {}

  void read(std::span<const Read> rows) const override {
    const quant::CodeRowLayout layout(stored_, weight_.columns());
    std::vector<std::uint32_t> buffer(layout.bytes / sizeof(std::uint32_t));
    const quant::CodeRow from = layout.row(buffer.data(), 0);
    const std::int64_t run = weight_.columns() / std::ssize(order_);
    const std::int64_t groups = layout.groups / std::ssize(order_);
    for (const auto& [row, to] : rows) {
      weight_.read_codes(row, 1, buffer.data());
      for (std::int64_t i = 0; i < std::ssize(order_); ++i) {
        std::copy_n(from.codes + order_[i] * run, run, to.codes + i * run);
        std::copy_n(from.groups + order_[i] * groups, groups, to.groups + i * groups);
      }
      if (layout.blocks == 0) continue;
      for (std::int64_t column = 0; column < weight_.columns(); column += block_columns_) {
        to.blocks[column / block_columns_] =
            from.blocks[(order_[column / run] * run + column % run) / stored_.block_columns];
      }
    }
  }

  void drop_pages(std::int64_t first, std::int64_t count) const override {
    weight_.slice_rows(first, count).drop_pages();
  }

  double widened_from() const override { return weight_.widened_from(); }

 private:
  Weight weight_;
  std::vector<std::int64_t> order_;
  quant::WeightFormat stored_;
  int block_columns_;
};

}  // namespace

Weight gather_column_runs(const Weight& weight, std::vector<std::int64_t> order) {
  Weight::Layout layout{weight.name(), weight.type(), weight.rows(), weight.columns()};
  const std::int64_t run = layout.columns / std::ssize(order);
  if (const std::optional<quant::WeightFormat> stored = weight.format()) {
    quant::WeightFormat format = *stored;
    if (format.block_columns != quant::WeightFormat::kWholeRow) {
      format.block_columns = static_cast<int>(std::gcd(run, format.block_columns));
    }
    if (run % format.description().group_columns == 0 && format.block_columns >= kSmallestBlock) {
      auto source = std::make_shared<const GatheredRuns>(weight, std::move(order), *stored, format.block_columns);
      return Weight::quantised(std::move(layout), format, std::move(source));
    }
    layout.type = DType::kF32;
  }

  std::vector<float> values = weight.to_floats();
  weight.drop_pages();
  std::vector<float> row(layout.columns);
  for (float* to = values.data(); to < values.data() + values.size();) {
    std::copy_n(to, row.size(), row.data());
    for (const std::int64_t each : order) to = std::copy_n(row.data() + each * run, run, to);
  }
  return Weight::from_values(std::move(layout), values);
}

}  // namespace unspool::gguf
