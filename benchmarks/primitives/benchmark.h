#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <string>

namespace unspool::benchmark {

using Work = std::function<void(cudaStream_t)>;

/// The median time in microseconds, by events, after a warm-up. The work is captured in a graph, and short work is
/// repeated inside it, so that launches from the host do not count.
double time_us(const Work& work);

struct Row {
  std::string work;
  double ours_us = 0;
  /// Empty where there is none.
  std::string peer;
  double peer_us = 0;
  std::size_t ours_scratch = 0;
  std::size_t peer_scratch = 0;
  /// Such as "612 TFLOP/s".
  std::string note;
};

void report(const Row& row);

/// A static one of these adds a group of cases, which the command line can name.
struct Group {
  Group(const char* name, void (*run)());
};

}  // namespace unspool::benchmark
