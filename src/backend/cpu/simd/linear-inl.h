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

/// Turns one panel's sums into outputs, which may lie in the same place.
void finish(const LinearTask& shared_task, int panel, MatrixView sums) {
  // A vector store may alias anything, so a copy keeps the task in registers.
  const LinearTask task = shared_task;
  const bool gated = task.weight->gated;
  const int column = panel * kPanelWidth;
  const int first_output = gated ? column / 2 : column;
  for (int row = 0; row < task.rows; ++row) {
    const auto biased = [&](int at) HWY_ATTR {
      const Vector sum = load(sums.row(row) + at);
      return task.bias == nullptr ? sum : hn::Add(sum, load(task.bias + column + at));
    };
    for (int at = 0; at < (gated ? kLanes : kPanelWidth); at += kLanes) {
      Vector value = biased(at);
      if (task.activation) value = activate(*task.activation, value);
      if (gated) value = hn::Mul(value, biased(kLanes));
      if (task.addend.data != nullptr) value = hn::Add(value, load(task.addend.row(row) + first_output + at));
      store(value, task.output.row(row) + first_output + at);
    }
  }
}

template <class Panel>
void linear_group(const LinearTask& task, const PanelGroup& group) {
  using Element = typename Panel::Element;
  const PackedMatrix& weight = *task.weight;
  HWY_ALIGN_MAX std::array<float, std::size_t{kLinearRows} * kBlockColumns> block;
  // Where they fit, tiles write straight to the output, so that its cache misses pass while the next tile multiplies.
  const MatrixView in_output{task.output.data + (weight.gated ? 0 : group.first * kPanelWidth), task.output.stride};
  const MatrixView sums = weight.gated ? MatrixView{block.data(), kBlockColumns} : in_output;
  const int sums_spacing = weight.gated ? kPanelWidth : group.spacing * kPanelWidth;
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
                     .upcoming = task.rows > kTileRows ? next_block : weights + look_ahead,
                     .sums_spacing = sums_spacing});
    weights = next_block;
  }
  if (!weight.gated && task.bias == nullptr && !task.activation && task.addend.data == nullptr) return;
  for (int i = 0; i < group.count; ++i) {
    finish(task, group.first + i * group.spacing, {sums.data + std::ptrdiff_t{i} * sums_spacing, sums.stride});
  }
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
