// Causal attention with a running softmax. Keys are taken in blocks at fixed positions and values page by page, so a
// query's sums are the same whichever queries it is computed with.

namespace unspool::cpu::HWY_NAMESPACE {

constexpr int kKeyBlock = 4 * kPageTokens;

struct RunningSoftmax {
  float top = -kInfinity;
  float total = 0;

  /// Turns `count` more scores into weights, and gives the factor by which all earlier weights shrink.
  float absorb(float* scores, int count, float scale) {
    // Past the end lie scores of later tokens, or of whatever the page held before.
    const int padded = round_up(count, kLanes);
    Vector tops = splat(top);
    for (int i = 0; i < padded; i += kLanes) {
      Vector scaled = hn::Mul(load(scores + i), splat(scale));
      if (i + kLanes > count) scaled = hn::IfThenElse(hn::FirstN(Tag(), count - i), scaled, splat(-kInfinity));
      tops = hn::Max(tops, scaled);
      store(scaled, scores + i);
    }
    tops = hn::MaxOfLanes(Tag(), tops);
    Vector sum = splat(0);
    for (int i = 0; i < padded; i += kLanes) {
      const Vector weights = exp_nonpositive(hn::Sub(load(scores + i), tops));
      sum = hn::Add(sum, weights);
      store(weights, scores + i);
    }
    const float shrink = hn::GetLane(exp_nonpositive(hn::Sub(splat(top), tops)));
    top = hn::GetLane(tops);
    total = total * shrink + sum_of(sum);
    return shrink;
  }
};

HWY_INLINE void scale_row(float* row, int width, float factor) {
  for (int i = 0; i < width; i += kLanes) store(hn::Mul(load(row + i), splat(factor)), row + i);
}

/// The first query that sees the key at `position`.
HWY_INLINE int first_to_see(const AttentionTask& task, int position) {
  return static_cast<int>(std::ranges::upper_bound(task.lengths, position) - task.lengths.begin());
}

/// The page that holds `position`, or else the last one.
HWY_INLINE int page_at(const AttentionTask& task, int position) {
  return task.pages[std::min(position, task.lengths.back() - 1) / kPageTokens];
}

/// Scores the page that starts at `position`.
void score_page(const AttentionTask& task, int position, MatrixView scores) {
  const int first = first_to_see(task, position);
  multiply<F32Panel>({.input = task.queries.from_row(first),
                      .rows = static_cast<int>(task.lengths.size()) - first,
                      .depth = task.cache.head_size,
                      .weights = task.cache.keys(page_at(task, position)),
                      .panel_stride = std::ptrdiff_t{task.cache.head_size} * kPanelWidth,
                      .panels = kPageTokens / kPanelWidth,
                      .sums = scores.from_row(first),
                      .add = false,
                      .upcoming = task.cache.values(page_at(task, position))});
}

/// Adds the weighted values of the page that starts at `position`. A query never touches a value that it may not see,
/// since a weight of zero would not cancel a NaN.
void add_page_values(const AttentionTask& task, int position, MatrixView weights) {
  const auto rows = static_cast<int>(task.lengths.size());
  for (int first = first_to_see(task, position); first < rows;) {
    const int depth = std::min(kPageTokens, task.lengths[first] - position);
    const int end = depth == kPageTokens ? rows : first_to_see(task, position + depth);
    multiply<F32Panel>({.input = weights.from_row(first),
                        .rows = end - first,
                        .depth = depth,
                        .weights = task.cache.values(page_at(task, position)),
                        .panel_stride = std::ptrdiff_t{kPageTokens} * kPanelWidth,
                        .panels = task.cache.padded_head_size() / kPanelWidth,
                        .sums = task.output.from_row(first),
                        .add = position > 0,
                        .upcoming = task.cache.keys(page_at(task, position + kKeyBlock))});
    first = end;
  }
}

void attend(const AttentionTask& task) {
  const auto rows = static_cast<int>(task.lengths.size());
  const int head_size = task.cache.head_size;
  HWY_ALIGN_MAX std::array<float, std::size_t{kAttentionRows} * kKeyBlock> scores;
  const auto scores_from = [&](int key) { return MatrixView{scores.data() + key, kKeyBlock}; };
  std::array<RunningSoftmax, kAttentionRows> softmax;

  for (int start = 0; start < task.lengths.back(); start += kKeyBlock) {
    const int keys = std::min(kKeyBlock, task.lengths.back() - start);
    for (int key = 0; key < keys; key += kPageTokens) score_page(task, start + key, scores_from(key));
    for (int row = first_to_see(task, start); row < rows; ++row) {
      const int count = std::min(kKeyBlock, task.lengths[row] - start);
      const float shrink = softmax[row].absorb(scores_from(0).row(row), count, task.scale);
      if (start > 0 && shrink != 1) scale_row(task.output.row(row), head_size, shrink);
    }
    for (int key = 0; key < keys; key += kPageTokens) add_page_values(task, start + key, scores_from(key));
  }
  for (int row = 0; row < rows; ++row) scale_row(task.output.row(row), head_size, 1 / softmax[row].total);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
