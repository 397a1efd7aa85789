// A linear layer: products over blocks that stay in the cache, then bias, activation, gate and addend in one pass.

namespace unspool::cpu::HWY_NAMESPACE {

/// The depth is cut into equal blocks of at most this. Each is summed from zero and then added, for any row count.
constexpr int kDepthBlock = 512;
/// How far ahead a single tile fetches, for each of its rows. Several tiles fetch the next block between them.
constexpr int kLookAheadBytes = 512;
constexpr int kBlockColumns = kTilePanels * kPanelWidth;

/// Panels that are multiplied together: first, first + spacing, and so on.
struct PanelGroup {
  int first;
  int spacing;
  int count;
};

void finish(const LinearTask& task, const PanelGroup& group, MatrixView sums) {
  const bool gated = task.weight->gated;
  for (int row = 0; row < task.rows; ++row) {
    for (int at = 0; at < group.count * kPanelWidth; at += gated ? kPanelWidth : kLanes) {
      const int column = (group.first + at / kPanelWidth * group.spacing) * kPanelWidth + at % kPanelWidth;
      const auto biased = [&](int offset) HWY_ATTR {
        const Vector sum = load(sums.row(row) + at + offset);
        return task.bias == nullptr ? sum : hn::Add(sum, load(task.bias + column + offset));
      };
      const int output = gated ? column / 2 : column;
      Vector value = biased(0);
      if (task.activation) value = activate(*task.activation, value);
      if (gated) value = hn::Mul(value, biased(kLanes));
      if (task.addend.data != nullptr) value = hn::Add(value, load(task.addend.row(row) + output));
      store(value, task.output.row(row) + output);
    }
  }
}

template <class Panel>
void linear_group(const LinearTask& task, const PanelGroup& group) {
  using Element = typename Panel::Element;
  const PackedMatrix& weight = *task.weight;
  HWY_ALIGN_MAX std::array<float, std::size_t{kLinearRows} * kBlockColumns> block;
  const MatrixView sums{block.data(), kBlockColumns};
  const int block_depth = ceil_div(weight.depth, ceil_div(weight.depth, kDepthBlock));
  const std::size_t look_ahead = task.rows * kLookAheadBytes / sizeof(Element);
  const auto* weights = reinterpret_cast<const Element*>(weight.panel(group.first));
  for (int k = 0; k < weight.depth; k += block_depth) {
    const int depth = std::min(block_depth, weight.depth - k);
    const Element* next_block = weights + depth * kPanelWidth;
    multiply<Panel>({.input = {task.input.data + k, task.input.stride},
                     .rows = task.rows,
                     .depth = depth,
                     .weights = weights,
                     .panel_stride = std::ptrdiff_t{weight.depth} * kPanelWidth * group.spacing,
                     .panels = group.count,
                     .sums = sums,
                     .add = k > 0,
                     .upcoming = task.rows > kTileRows ? next_block : weights + look_ahead});
    weights = next_block;
  }
  finish(task, group, sums);
}

/// The task's panels are read as kTilePanels unbroken streams, since each new start costs a wait for memory.
template <class Panel>
void linear_in(const LinearTask& task) {
  const int stream_panels = (task.end_panel - task.first_panel) / kTilePanels;
  for (int i = 0; i < stream_panels; ++i) linear_group<Panel>(task, {task.first_panel + i, stream_panels, kTilePanels});
  const int rest = task.first_panel + stream_panels * kTilePanels;
  if (rest < task.end_panel) linear_group<Panel>(task, {rest, 1, task.end_panel - rest});
}

void linear(const LinearTask& task) {
  switch (task.weight->type) {
    case DType::kF32: return linear_in<F32Panel>(task);
    case DType::kF16: return linear_in<F16Panel>(task);
    case DType::kBF16: return linear_in<BF16Panel>(task);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
