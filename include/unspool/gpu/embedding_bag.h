#pragma once

// Looks up bags of rows in a table and pools them, and trains those rows. Every sum has an order that only the keys and
// offsets decide, so a step gives the same bits on every run.

#include <cstddef>
#include <cstdint>

#include "unspool/gpu/call.h"

namespace unspool::gpu {

/// Row-major and packed, with fewer than 2^32 rows.
struct Table {
  enum class Type : std::uint8_t { kF32, kF16, kBF16 };

  void* values = nullptr;
  Type type = Type::kF32;
  std::int64_t rows = 0;
  std::int64_t width = 0;
};

/// Signed integers of 32 or 64 bits, in device memory.
struct Indices {
  Indices(std::nullptr_t = nullptr) {}
  Indices(const std::int32_t* values) : data(values), bytes(4) {}
  Indices(const std::int64_t* values) : data(values) {}

  const void* data = nullptr;
  int bytes = 8;
};

enum class Pooling : std::uint8_t { kSum, kMean };

/// Bag b has the keys from offsets[b] up to offsets[b + 1]. An empty one pools to zeros.
struct Bags {
  Indices keys;
  std::int64_t key_count = 0;
  /// count + 1 of them, from 0 to key_count.
  Indices offsets;
  std::int64_t count = 0;
  Pooling pooling = Pooling::kSum;
  /// A factor for each key, or null. A mean still divides by the number of keys.
  const float* weights = nullptr;
};

/// Every call writes this to device memory. Where it finds a fault it changes no row and no state.
struct BagFaults {
  /// The position of the first key that is no row of the table, or -1.
  std::int64_t key;
  /// The position of the first offset that is below the one before, or is a wrong first or last one; or -1.
  std::int64_t offset;
};

/// The rules of PyTorch's SGD, Adagrad and SparseAdam, without momentum or decay. Only rows that have a key change.
struct Optimiser {
  enum class Rule : std::uint8_t { kSgd, kAdaGrad, kAdam };

  Rule rule = Rule::kSgd;
  float learning_rate = 0;
  /// For AdaGrad and Adam: the sums or means of squared gradients, in the table's shape. They start as zeros.
  float* squares = nullptr;
  float epsilon = 1e-8F;
  /// The rest is for Adam.
  float* means = nullptr;
  /// Counts from 1.
  std::int64_t step = 1;
  double beta1 = 0.9;
  double beta2 = 0.999;
};

/// Each array has room for one row for each key, or for each row of the table if those are fewer.
struct RowGradients {
  /// In rising order.
  std::int64_t* rows = nullptr;
  float* gradients = nullptr;
  /// In device memory. It is 0 after a fault.
  std::int64_t* count = nullptr;
};

/// `pooled` is [bags.count, table.width], as is `gradient` below. After a fault it is all NaN.
void embedding_bag(const Table& table, const Bags& bags, float* pooled, BagFaults* faults, On on = {});

/// Sums each row's share of the gradient of `pooled`, and updates the row with that.
void embedding_bag_update(const Table& table, const Bags& bags, const float* gradient, const Optimiser& optimiser,
                          BagFaults* faults, On on = {});

/// Gives the same sums instead of using them. The table's values are not read.
void embedding_bag_gradients(const Table& table, const Bags& bags, const float* gradient, const RowGradients& out,
                             BagFaults* faults, On on = {});

}  // namespace unspool::gpu
