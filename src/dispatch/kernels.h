#pragma once

// Small kernels that make on the device what a primitive takes as an array and a caller gives as a shape or number.

#include <cstdint>

#include "unspool/gpu/runtime/stream.h"
#include "unspool/gpu/sample.h"

namespace unspool::dispatch {

/// The rows + 1 offsets of packed rows.
void write_row_offsets(const gpu::Queue& queue, std::int64_t* offsets, std::int64_t rows, std::int64_t columns);

/// Each item's column.
void write_columns(const gpu::Queue& queue, std::int64_t* items, std::int64_t rows, std::int64_t columns);

/// An array with an entry for each row or, where that is null, one value for all.
template <class T>
struct PerRow {
  const T* rows;
  T all;
};

struct SettingColumns {
  PerRow<float> temperature;
  PerRow<std::int32_t> top_k;
  PerRow<float> top_p;
  PerRow<float> min_p;
  /// One value for all is mixed with the row's number, so that rows draw independently.
  PerRow<std::uint64_t> seed;
  PerRow<std::uint64_t> offset;
};

void write_settings(const gpu::Queue& queue, gpu::SampleSettings* settings, std::int64_t rows,
                    const SettingColumns& columns);

}  // namespace unspool::dispatch
