// A linear layer: products over blocks that stay in the cache, then bias, activation, gate and addend in one pass.

namespace unspool::cpu::HWY_NAMESPACE {

/// The depth is cut into equal blocks of at most this. Each is summed from zero and then added, for any row count.
constexpr int kDepthBlock = 512;
constexpr int kBlockColumns = kTilePanels * kPanelWidth;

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
  const int block_depth = ceil_div(weight.depth, ceil_div(weight.depth, kDepthBlock));
  const auto block_at = [&](int panel, int k) {
    return reinterpret_cast<const typename Panel::Element*>(weight.panel(panel)) + std::ptrdiff_t{k} * kPanelWidth;
  };
  for (int panel = task.first_panel; panel < task.end_panel; panel += kTilePanels) {
    const int panels = std::min(kTilePanels, task.end_panel - panel);
    for (int k = 0; k < weight.depth; k += block_depth) {
      const int next = k + block_depth;
      multiply<Panel>({.input = {task.input.data + k, task.input.stride},
                       .rows = task.rows,
                       .depth = std::min(block_depth, weight.depth - k),
                       .weights = block_at(panel, k),
                       .panel_stride = std::ptrdiff_t{weight.depth} * kPanelWidth,
                       .panels = panels,
                       .sums = sums,
                       .add = k > 0,
                       .upcoming = next < weight.depth ? block_at(panel, next) : block_at(panel + panels, 0)});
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
