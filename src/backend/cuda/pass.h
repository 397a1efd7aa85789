#pragma once

#include <compare>
#include <cstddef>
#include <vector>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/sampler.h"
#include "backend/step.h"

namespace unspool::cuda {

/// A pass is one forward run of the model. A step's sources, prefill and decode go in separate passes.
enum class PassKind { kSource, kPrefill, kDecode };

/// The work of one kind of attention in a pass: splits of the keys in decode, and otherwise tiles of the queries.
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
  /// Of beam searches, after their first step.
  int beams = 0;
  AttentionCounts self;
  AttentionCounts cross;
  SamplerShape sampler;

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
  Attention self;
  Attention cross;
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
  std::vector<int> picked_rows;
  std::vector<BeamInput> beams;
  Attention self;
  Attention cross;
  SamplerInput sampler;
  std::vector<int> pages;
};

/// Decode passes round their counts up to this, so that a few CUDA graphs serve them all.
int bucket(int count);

}  // namespace unspool::cuda
