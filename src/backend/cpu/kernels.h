#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/kv_cache/head_cache.h"
#include "backend/cpu/weights/packed_matrix.h"
#include "backend/cpu/weights/quantised_rows.h"
#include "program/program.h"

namespace unspool::cpu {

/// Kernels read and write whole panels, so every row and vector that they get is padded to a multiple of this.
inline constexpr int kRowPadding = 32;

inline constexpr std::size_t kCacheLineBytes = 64;

/// Rows of floats, `stride` apart.
struct MatrixView {
  float* data = nullptr;
  std::ptrdiff_t stride = 0;

  float* row(int index) const { return data + index * stride; }
  MatrixView from_row(int index) const { return {data == nullptr ? nullptr : row(index), stride}; }
};

/// Products are fastest on a multiple of this many rows.
inline constexpr int kTileRows = 6;
/// The most rows in one LinearTask, and in one AttentionTask.
inline constexpr int kLinearRows = 44 * kTileRows;
inline constexpr int kAttentionRows = 8 * kTileRows;

/// Some rows and some panels of a fused::Linear.
struct LinearTask {
  const PackedMatrix* weight = nullptr;
  /// One value for each column of the product, or null.
  const float* bias = nullptr;
  std::optional<Activation> activation;
  /// As in Gating.
  float limit = 0;
  /// Multiplies the result, before the addend.
  float scale = 1;
  /// A weight with an integer_layout() reads `quantised_input`, and any other `input`.
  MatrixView input;
  QuantisedRows quantised_input;
  /// Has no data where nothing is added.
  MatrixView addend;
  MatrixView output;
  int rows = 0;
  int first_panel = 0;
  int end_panel = 0;
  /// As in Kernels. It changes no bit.
  bool prefers_two_streams = false;
};

/// The input and the output need no padding, and may be the same.
struct NormTask {
  const float* input = nullptr;
  float* output = nullptr;
  int width = 0;
  bool centred = false;
  float epsilon = 0;
  const float* gain = nullptr;
  /// May be null.
  const float* bias = nullptr;
};

/// As fused::Elementwise, for one row. Nothing needs padding, and the output may be any of the operands.
struct ElementwiseTask {
  const float* input = nullptr;
  float* output = nullptr;
  int width = 0;
  std::optional<Activation> activation;
  /// These two may be null.
  const float* multiplier = nullptr;
  const float* addend = nullptr;
  float scale = 1;
};

/// One token of one value head of a delta net.
struct DeltaRuleTask {
  /// As in DeltaState.
  float* matrix = nullptr;
  int key_size = 0;
  int padded_values = 0;
  const float* query = nullptr;
  const float* key = nullptr;
  /// They become the head's output.
  float* values = nullptr;
  float decay = 0;
  /// How much of the correction is written.
  float rate = 0;
};

/// Attention takes keys in blocks of this many, at fixed positions.
inline constexpr int kKeyBlock = 4 * kPageTokens;

/// The keys that one query sees.
struct Sight {
  int begin;
  int end;
  /// The query's own position.
  int position;
  /// Null, or bias[d] serves a key d positions after the query. It goes on for kKeyBlock past the reach on each side.
  const float* bias;
  /// As in Locality::sinks, or -infinity.
  float sink;
};

/// Queries that share their KV cache pages and a KV head.
struct AttentionTask {
  HeadCache cache;
  const int* pages = nullptr;
  float scale = 0;
  /// As in Locality::distance_bias.
  int reach = 0;
  /// One for each query, in an order in which neither `begin` nor `end` ever decreases.
  std::span<const Sight> sights;
  /// For a latent they are panels instead, [query / panel, head_size, panel], whose spare lanes are 0.
  MatrixView queries;
  MatrixView output;
};

/// The SIMD kernels for one instruction set. Each call runs on one thread; the stages cut the work into tasks for the
/// thread pool, and no result depends on how they cut it.
struct Kernels {
  std::string_view tier;
  /// How many outputs a panel of weights holds: the lanes of two vectors.
  int panel_width;
  /// Whether integer products use VNNI.
  bool vnni;

  decltype(WeightQuantiser::quantise_group) quantise_weights;
  /// Quantises a row to int8 as the first row of `to`, for a product with weights in this layout. The row needs no
  /// padding.
  void (*quantise)(std::span<const float> row, const CodeLayout& layout, const QuantisedRows& to);
  void (*linear)(const LinearTask& task);
  void (*norm)(const NormTask& task);
  void (*elementwise)(const ElementwiseTask& task);
  /// RoPE. Turns each pair of values: x' = x * cosine + y * sine, with a cosine and a signed sine for each value.
  void (*rotate)(std::span<float> pairs, const float* cosines, const float* sines);
  void (*attend)(const AttentionTask& task);
  /// A causal convolution and SiLU, in place, for one token's padded channels. `weights` is [taps, channels], and
  /// `history`, which it advances, is [taps - 1, channels].
  void (*convolve)(std::span<float> channels, int taps, const float* weights, float* history);
  void (*delta_rule)(const DeltaRuleTask& task);

  // The sampler's passes over a row of logits. They take any number of values, which need no padding.

  /// Unspecified where a value is NaN.
  float (*largest)(std::span<const float> values);
  /// The index of the first value at or above `floor`, or else the count.
  int (*find_at_least)(std::span<const float> values, float floor);
  /// The sum of exp(value - top), for values up to `top`.
  double (*sum_exp)(std::span<const float> values, float top);
  /// Subtracts in double, and rounds once.
  void (*subtract)(std::span<const float> values, double amount, float* differences);
  /// Writes exp((value - top) / temperature), for values up to `top`.
  void (*weigh)(std::span<const float> values, float top, float temperature, float* weights);

  /// Whether a core draws more from memory in two sequential streams than in four.
  bool prefers_two_streams = false;
};

/// The kernels that this build has and this processor runs, best first.
std::vector<Kernels> supported_kernels(bool allow_vnni = true);

}  // namespace unspool::cpu
