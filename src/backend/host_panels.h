#pragma once

// How the CPU back end lays out a matrix, told to the GPU, which fetches experts from there. Device code shares this
// header, so it is C++17. cpu/weights/packed_matrix.h and code_layout.h describe the layout.

#include <cstdint>

namespace unspool {

struct HostPanels {
  /// A GPU takes this many outputs at a time, which are whole panels.
  static constexpr int kOutputsAtOnce = 32;

  enum class Values { kF32, kF16, kBF16, kCodes };

  /// In vectors, each of which has a word for two outputs of a panel. Floats are all codes.
  struct Chunk {
    int groups_at = 0;
    int codes_at = 0;
    int vectors = 0;
  };

  Values values = Values::kF32;
  int outputs = 0;
  int depth = 0;
  /// A power of two from 2 to kOutputsAtOnce.
  int panel_width = 0;
  bool gated = false;
  /// A multiple of 64. The last chunk may be shorter.
  int chunk_depth = 0;
  int chunks = 0;
  Chunk whole;
  Chunk last;
  /// A depth within a chunk, shifted right by this, gives its block.
  int block_shift = 0;
};

}  // namespace unspool
