#include <algorithm>

#include "dispatch/kernels.h"
#include "unspool/gpu/noise.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::dispatch {
namespace {

constexpr int kThreads = 256;

template <class T, class Rule>
struct Table {
  T* items;
  std::int64_t count;
  Rule rule;
};

/// Writes items[i] = rule(i), to build the row offsets, column numbers and sampling settings that the primitives take.
/// Threads stride over the items, one at a time, and do not communicate. A small table takes the latency of a launch,
/// and a large one is limited by its writes to memory.
template <class T, class Rule>
__global__ void fill_table(Table<T, Rule> table) {
  const std::int64_t step = std::int64_t{gridDim.x} * kThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < table.count; i += step) {
    table.items[i] = table.rule(i);
  }
}

/// items[i] = rule(i). The queue of a Call never lets a kernel start early.
template <class T, class Rule>
void tabulate(const gpu::Queue& queue, T* items, std::int64_t count, Rule rule) {
  if (count == 0) return;
  const auto blocks = std::min<std::int64_t>((count + kThreads - 1) / kThreads, 32 * queue.limits.multiprocessors);
  gpu::launch("fill_table", fill_table<T, Rule>, {static_cast<unsigned>(blocks), kThreads}, queue,
              Table<T, Rule>{items, count, rule});
}

struct RowOffset {
  std::int64_t columns;
  __device__ std::int64_t operator()(std::int64_t row) const { return row * columns; }
};

struct Column {
  std::int64_t columns;
  __device__ std::int64_t operator()(std::int64_t item) const { return item < columns ? item : item % columns; }
};

template <class T>
__device__ T value_for(const PerRow<T>& setting, std::int64_t row) {
  return setting.rows != nullptr ? setting.rows[row] : setting.all;
}

struct RowSettings {
  SettingColumns given;
  __device__ gpu::SampleSettings operator()(std::int64_t row) const {
    return {value_for(given.temperature, row),
            value_for(given.top_k, row),
            value_for(given.top_p, row),
            value_for(given.min_p, row),
            given.seed.rows != nullptr ? given.seed.rows[row] : gpu::random_bits(given.seed.all, row),
            value_for(given.offset, row)};
  }
};

}  // namespace

void write_row_offsets(const gpu::Queue& queue, std::int64_t* offsets, std::int64_t rows, std::int64_t columns) {
  tabulate(queue, offsets, rows + 1, RowOffset{columns});
}

void write_columns(const gpu::Queue& queue, std::int64_t* items, std::int64_t rows, std::int64_t columns) {
  tabulate(queue, items, rows * columns, Column{columns});
}

void write_settings(const gpu::Queue& queue, gpu::SampleSettings* settings, std::int64_t rows,
                    const SettingColumns& columns) {
  tabulate(queue, settings, rows, RowSettings{columns});
}

}  // namespace unspool::dispatch
