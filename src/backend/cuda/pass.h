#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <vector>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/kernels/pooling/kernels.h"
#include "backend/cuda/sampler.h"
#include "backend/step.h"

namespace unspool::cuda {

/// A pass is one forward run of the model. A step's sources have their own. A prefill pass may start with rows of
/// decode, so that the weights are read once for both.
enum class PassKind { kSource, kPrefill, kDecode };

/// Whose keys an attention reads: a sequence's in the full group or in the window group, or its source's. In a pass
/// over sources, their own keys count as kFull.
enum Keys { kFull, kWindow, kCross };

template <class T>
using ByKeys = std::array<T, 3>;

/// The work of one kind of attention in a pass: splits of the keys for decode, and tiles of the other queries.
struct AttentionCounts {
  int splits = 0;
  /// As in DecodeAttentionParams.
  int most_pages = 0;
  int tiles = 0;

  auto operator<=>(const AttentionCounts&) const = default;
};

/// All that decides which kernels a pass launches, and with what arguments. Passes of one shape share a graph.
struct PassShape {
  PassKind kind = PassKind::kPrefill;
  int rows = 0;
  /// So many of them, from the first on, are decode's.
  int decode_rows = 0;
  /// Of beam searches, after their first step.
  int beams = 0;
  ByKeys<AttentionCounts> attention;
  bool has_window = false;
  /// For a model with a recurrent state.
  int runs = 0;
  int decode_runs = 0;
  int chunks = 0;
  SamplerShape sampler;
  /// For a pooled program, which samples nothing.
  int texts = 0;

  int picked_rows() const { return sampler.picks + texts; }
  auto operator<=>(const PassShape&) const = default;
};

/// Where each array lies in the one block of bytes that a pass sends to the device.
struct PassLayout {
  struct Attention {
    std::size_t splits = 0;
    std::size_t tiles = 0;
  };

  explicit PassLayout(const PassShape& shape);

  std::size_t bytes(std::size_t page_count) const { return pages + (page_count + 3) / 4 * 16; }

  std::size_t rows;
  std::size_t picked_rows;
  std::size_t beams;
  std::size_t window_rows;
  std::size_t window_beams;
  std::size_t recurrent_rows;
  std::size_t runs;
  std::size_t chunks;
  std::size_t texts;
  std::size_t position_ids;
  ByKeys<Attention> attention;
  std::size_t sampler;
  /// Last, so that their count is no part of the shape.
  std::size_t pages;
};

/// One run through the encoder or the decoder, over tokens of one kind.
struct Pass {
  struct Attention {
    std::vector<KeySplit> splits;
    int most_pages = 0;
    std::vector<QueryTile> tiles;
  };

  Pass(PassKind pass_kind, int choosable_tokens) : kind(pass_kind), sampler(choosable_tokens) {}

  PassShape shape() const;
  std::size_t bytes() const { return PassLayout(shape()).bytes(pages.size()); }
  void write(char* to) const;

  PassKind kind;
  std::vector<RowInput> rows;
  int decode_rows = 0;
  /// For each row that is not padding, which of the step's tokens it is. The device does not get them.
  std::vector<int> step_rows;
  std::vector<int> picked_rows;
  std::vector<BeamInput> beams;
  /// The same with the window group's pages, where there is one.
  std::vector<RowInput> window_rows;
  std::vector<BeamInput> window_beams;
  std::vector<RecurrentRow> recurrent_rows;
  std::vector<RecurrentRun> runs;
  int decode_runs = 0;
  std::vector<RecurrentRun> chunks;
  std::vector<PooledText> texts;
  /// With texts: one for each row.
  std::vector<int> position_ids;
  ByKeys<Attention> attention;
  SamplerInput sampler;
  std::vector<int> pages;
};

/// Decode passes round their counts up to this, so that a few CUDA graphs serve them all.
int bucket(int count);

}  // namespace unspool::cuda
