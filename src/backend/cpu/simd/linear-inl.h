// A linear layer: products over blocks that stay in the CPU cache, then the epilogue (bias, activation, gate and
// residual) in one pass.

namespace unspool::cpu::HWY_NAMESPACE {

/// The depth is cut into equal blocks of at most this. Each is summed from zero and then added, for any row count.
constexpr int kDepthBlock = 512;
/// How far ahead a lone tile prefetches, for each of its rows. Several tiles share the prefetch of the next block.
constexpr int kLookAheadBytes = 512;
constexpr int kQuantisedLookAheadBytes = 1024;
constexpr int kBlockColumns = kTilePanels * kPanelWidth;

/// Panels that are multiplied together: first, first + spacing, and so on.
struct PanelGroup {
  int first;
  int spacing;
  int count;
};

/// The epilogue of a bias alone, in place. Without the general one's branches, more rows are in flight at once.
void add_bias(const float* bias, MatrixView sums, int rows) {
  const Vector first = load(bias);
  const Vector second = load(bias + kLanes);
  for (int row = 0; row < rows; ++row) {
    store(hn::Add(load(sums.row(row)), first), sums.row(row));
    store(hn::Add(load(sums.row(row) + kLanes), second), sums.row(row) + kLanes);
  }
}

/// The same with GELU. Its chain of operations is too long for a core to overlap many, so it is cut in two loops.
void add_bias_and_gelu(const float* bias, MatrixView sums, int rows) {
  constexpr int kRun = 16;
  HWY_ALIGN_MAX std::array<float, std::size_t{kRun} * kPanelWidth> bells;
  for (int first = 0; first < rows; first += kRun) {
    const auto for_each_vector = [&](const auto& visit) HWY_ATTR {
      float* bell = bells.data();
      for (int row = first; row < std::min(first + kRun, rows); ++row, bell += kPanelWidth) {
        visit(sums.row(row), bell, 0);
        visit(sums.row(row) + kLanes, bell + kLanes, kLanes);
      }
    };
    for_each_vector([&](float* sum, float* bell, int at) HWY_ATTR {
      const Vector x = hn::Add(load(sum), load(bias + at));
      store(x, sum);
      store(bell_curve(x), bell);
    });
    for_each_vector([](float* sum, const float* bell, int /*at*/)
                        HWY_ATTR { store(hn::Mul(load(sum), normal_cdf(load(sum), load(bell))), sum); });
  }
}

/// The epilogue. Turns one panel's sums into outputs, which may lie in the same place.
void finish(const LinearTask& shared_task, int panel, MatrixView sums) {
  // A vector store may alias anything, so a copy keeps the task in registers.
  const LinearTask task = shared_task;
  const bool gated = task.weight->gated;
  const int column = panel * kPanelWidth;
  const int first_output = gated ? column / 2 : column;
  if (!gated && task.bias != nullptr && task.scale == 1 && task.addend.data == nullptr) {
    if (!task.activation) return add_bias(task.bias + column, sums, task.rows);
    if (task.activation == Activation::kGelu) return add_bias_and_gelu(task.bias + column, sums, task.rows);
  }
  for (int row = 0; row < task.rows; ++row) {
    const auto biased = [&](int at) HWY_ATTR {
      const Vector sum = load(sums.row(row) + at);
      return task.bias == nullptr ? sum : hn::Add(sum, load(task.bias + column + at));
    };
    for (int at = 0; at < (gated ? kLanes : kPanelWidth); at += kLanes) {
      Vector value = biased(at);
      if (task.limit > 0) {
        value = limited_gate(value, biased(kLanes), task.limit);
      } else {
        if (task.activation) value = activate(*task.activation, value);
        if (gated) value = hn::Mul(value, biased(kLanes));
      }
      value = hn::Mul(value, splat(task.scale));
      if (task.addend.data != nullptr) value = hn::Add(value, load(task.addend.row(row) + first_output + at));
      store(value, task.output.row(row) + first_output + at);
    }
  }
}

/// Writes a group's products, each panel's `sums_spacing` after the last's.
using GroupProduct = void (*)(const LinearTask& task, const PanelGroup& group, MatrixView sums, int sums_spacing);

/// The GroupProduct for a weight of floats, one block of the depth at a time.
template <class Panel>
void float_group(const LinearTask& task, const PanelGroup& group, MatrixView sums, int sums_spacing) {
  using Element = typename Panel::Element;
  const PackedMatrix& weight = *task.weight;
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
}

/// The same for a weight in FP8.
void fp8_group(const LinearTask& task, const PanelGroup& group, MatrixView sums, int sums_spacing) {
  const CodeLayout& layout = *task.weight->codes;
  ChunkScales scales;
  for (int panel = 0; panel < group.count; ++panel, sums.data += sums_spacing) {
    const auto* words = reinterpret_cast<const std::uint32_t*>(task.weight->panel(group.first + panel * group.spacing));
    for (int index = 0, first = 0; index < layout.chunks; ++index) {
      const Chunk& chunk = layout.chunk(index);
      decode_scales(layout, chunk, words, kFp8Unit, scales);
      const auto* codes = reinterpret_cast<const std::uint8_t*>(words + std::ptrdiff_t{chunk.codes_at} * kLanes);
      for (int k = 0; k < chunk.depth; k += kFp8Depth) {
        const int depth = std::min(kFp8Depth, chunk.depth - k);
        multiply_fp8({codes, &scales, layout.scale_shift, k, k + depth},
                     {.input = {task.input.data + first + k, task.input.stride},
                      .rows = task.rows,
                      .depth = depth,
                      .panels = 1,
                      .sums = sums,
                      .add = first + k > 0});
      }
      first += chunk.depth;
      words += std::ptrdiff_t{chunk.vectors} * kLanes;
    }
  }
}

/// The GroupProduct for any other quantised weight, one chunk of the depth at a time.
template <class Dots>
void quantised_group(const LinearTask& task, const PanelGroup& group, MatrixView sums, int sums_spacing) {
  const CodeLayout& layout = *task.weight->codes;
  const ChunkProduct multiply_chunk = chunk_product_for<Dots>(layout);
  const QuantisedRows& input = task.quantised_input;
  const auto panel_stride = static_cast<std::ptrdiff_t>(layout.vectors() * kLanes * group.spacing);
  const std::size_t look_ahead = task.rows * kQuantisedLookAheadBytes / sizeof(std::uint32_t);
  const auto* words = reinterpret_cast<const std::uint32_t*>(task.weight->panel(group.first));
  std::array<ChunkScales, kTilePanels> scales;
  for (int index = 0; index < layout.chunks; ++index) {
    const Chunk& chunk = layout.chunk(index);
    for (int panel = 0; panel < group.count; ++panel) {
      decode_scales(layout, chunk, words + panel * panel_stride, layout.bytes.unit, scales[panel]);
    }
    const int depth = round_up(chunk.depth, kBlockDepth);
    const int first_block = index * input.chunk_blocks();
    const std::uint32_t* codes = words + std::ptrdiff_t{chunk.codes_at} * kLanes;
    words += std::ptrdiff_t{chunk.vectors} * kLanes;
    multiply_chunk({.layout = &layout,
                    .input = input.chunk(first_block, 0),
                    .input_stride = input.stride(),
                    .rows = task.rows,
                    .depth = depth,
                    .codes = codes,
                    .panel_stride = panel_stride,
                    .scales = scales.data(),
                    .panels = group.count,
                    .sums = sums,
                    .sums_spacing = sums_spacing,
                    .add = index > 0,
                    .upcoming = task.rows > kQuantisedTileRows ? words : codes + look_ahead,
                    .run_bytes = ceil_div<int>(chunk.vectors * sizeof(Words), depth / kRunDepth)},
                   input, first_block);
  }
}

void linear_group(const LinearTask& task, const PanelGroup& group, GroupProduct product) {
  const PackedMatrix& weight = *task.weight;
  HWY_ALIGN_MAX std::array<float, std::size_t{kLinearRows} * kBlockColumns> block;
  // Where they fit, tiles write straight to the output, so that its CPU cache misses pass while the next tile
  // multiplies.
  const MatrixView in_output{task.output.data + (weight.gated ? 0 : group.first * kPanelWidth), task.output.stride};
  const MatrixView sums = weight.gated ? MatrixView{block.data(), kBlockColumns} : in_output;
  const int sums_spacing = weight.gated ? kPanelWidth : group.spacing * kPanelWidth;
  product(task, group, sums, sums_spacing);
  if (!weight.gated && task.bias == nullptr && !task.activation && task.scale == 1 && task.addend.data == nullptr)
    return;
  for (int i = 0; i < group.count; ++i) {
    finish(task, group.first + i * group.spacing, {sums.data + std::ptrdiff_t{i} * sums_spacing, sums.stride});
  }
}

template <class Dots>
GroupProduct product_for(const PackedMatrix& weight) {
  if (weight.codes != nullptr) return weight.codes->is_float ? fp8_group : quantised_group<Dots>;
  if (weight.type == DType::kF32) return float_group<F32Panel>;
  return weight.type == DType::kF16 ? float_group<F16Panel> : float_group<BF16Panel>;
}

/// One thread's task of a linear layer: input * weight^T and its epilogue, for some rows and a range of panels.
///
/// Each lane of a vector holds one output column, so threads share no sums. The panels are read as a few unbroken
/// streams, since each new start costs a wait for memory. Memory bandwidth is the limit in decode, where this is a
/// GEMV, and the multipliers are in prefill, where it is a GEMM.
template <class Dots>
void linear(const LinearTask& task) {
  const GroupProduct product = product_for<Dots>(*task.weight);
  const int streams = task.rows <= 2 && task.prefers_two_streams ? 2 : kTilePanels;
  const int stream_panels = (task.end_panel - task.first_panel) / streams;
  for (int i = 0; i < stream_panels; ++i) linear_group(task, {task.first_panel + i, stream_panels, streams}, product);
  const int rest = task.first_panel + stream_panels * streams;
  if (rest < task.end_panel) linear_group(task, {rest, 1, task.end_panel - rest}, product);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
