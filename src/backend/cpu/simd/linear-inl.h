// A linear layer: products over blocks that stay in the cache, then bias, activation, gate and addend in one pass.

namespace unspool::cpu::HWY_NAMESPACE {

/// Each block of the depth is summed from zero and then added, for any row count. This fixes the bits.
constexpr int kDepthBlock = 512;
/// How many columns share one reading of the input.
constexpr int kBlockColumns = 64;

void finish_panels(const LinearTask& task, MatrixView sums, int first_panel, int panels) {
  const int first_column = first_panel * kPanelWidth;
  const bool gated = task.weight->gated;
  for (int row = 0; row < task.rows; ++row) {
    const auto biased = [&](int column) HWY_ATTR {
      const Vector sum = load(sums.row(row) + column);
      return task.bias == nullptr ? sum : hn::Add(sum, load(task.bias + first_column + column));
    };
    for (int column = 0; column < panels * kPanelWidth; column += gated ? kPanelWidth : kLanes) {
      const int output = gated ? (first_column + column) / 2 : first_column + column;
      Vector value = biased(column);
      if (task.activation) value = activate(*task.activation, value);
      if (gated) value = hn::Mul(value, biased(column + kLanes));
      if (task.addend.data != nullptr) value = hn::Add(value, load(task.addend.row(row) + output));
      store(value, task.output.row(row) + output);
    }
  }
}

template <class Panel>
void linear_in(const LinearTask& task) {
  const PackedMatrix& weight = *task.weight;
  HWY_ALIGN_MAX std::array<float, std::size_t{kLinearRows} * kBlockColumns> block;
  const MatrixView sums{block.data(), kBlockColumns};
  // A single tile has no input to share, and reads its panels from end to end.
  const int block_panels = task.rows <= kTileRows ? 2 : kBlockColumns / kPanelWidth;
  for (int panel = task.first_panel; panel < task.end_panel; panel += block_panels) {
    const int panels = std::min(block_panels, task.end_panel - panel);
    const auto* weights = reinterpret_cast<const typename Panel::Element*>(weight.panel(panel));
    for (int k = 0; k < weight.depth; k += kDepthBlock) {
      multiply<Panel>({.input = {task.input.data + k, task.input.stride},
                       .rows = task.rows,
                       .depth = std::min(kDepthBlock, weight.depth - k),
                       .weights = weights + std::ptrdiff_t{k} * kPanelWidth,
                       .panel_stride = std::ptrdiff_t{weight.depth} * kPanelWidth,
                       .panels = panels,
                       .sums = sums,
                       .add = k > 0});
    }
    finish_panels(task, sums, panel, panels);
  }
}

void linear(const LinearTask& task) {
  switch (task.weight->type) {
    case DType::kF32: return linear_in<F32Panel>(task);
    case DType::kF16: return linear_in<F16Panel>(task);
    case DType::kBF16: return linear_in<BF16Panel>(task);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
