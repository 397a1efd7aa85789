#pragma once

#include <compare>
#include <cstddef>
#include <vector>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/select.h"
#include "backend/step.h"

namespace unspool::cuda {

/// All that decides which kernels a pass launches, and with what arguments. Passes of one shape share a graph.
struct PassShape {
  Role role = Role::kPrompt;
  int rows = 0;
  int picks = 0;
  /// For generated tokens.
  int splits = 0;
  /// For prompt tokens.
  int tiles = 0;
  int pages = 0;

  bool sampling = false;
  bool top_k = false;
  bool top_p = false;
  bool alternatives = false;

  auto operator<=>(const PassShape&) const = default;
};

/// Where each array lies in the one block of bytes that a pass sends to the device.
struct PassLayout {
  explicit PassLayout(const PassShape& shape);

  std::size_t rows;
  std::size_t picks;
  std::size_t picked_rows;
  std::size_t splits;
  std::size_t tiles;
  std::size_t pages;
  std::size_t bytes;
};

/// One run through the model, over tokens of one role.
struct Pass {
  Role role = Role::kPrompt;
  std::vector<RowInput> rows;
  std::vector<PickInput> picks;
  std::vector<int> picked_rows;
  std::vector<KeySplit> splits;
  std::vector<QueryTile> tiles;
  std::vector<int> pages;

  PassShape shape() const;
  /// Writes PassLayout(shape()).bytes bytes.
  void write(char* to) const;
};

/// Generated passes round their counts up to this, so that a few graphs serve them all.
int bucket(int count);

struct PassOptions {
  /// A pass ends before it would have more splits. It is a bucket, and enough for one token.
  int max_splits = 0;
  int choosable_tokens = 0;
  /// The step's picks report to consecutive results from this one on.
  int first_result = 0;
};

/// The passes that carry out a step, in order.
std::vector<Pass> make_passes(const Step& step, const PassOptions& options);

}  // namespace unspool::cuda
