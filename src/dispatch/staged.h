#pragma once

#include <cstdint>

#include "dispatch/kernels.h"
#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/segmented_sort.h"

namespace unspool::dispatch {

/// Takes `count` items from the scratch, calls write(queue, items), and then primitive(items, on) with the rest of it.
template <class T, class Write, class Primitive>
void with_staged(const char* name, std::int64_t count, const gpu::On& on, Write write, Primitive primitive) {
  gpu::Call call(name, on);
  T* items = nullptr;
  char* rest = nullptr;
  const std::size_t bytes = gpu::scratch_bytes([&](gpu::On measure) { primitive(items, measure); });
  const bool runs = call.take_scratch([&](gpu::Carver& carver) {
    items = carver.take<T>(count);
    rest = carver.take<char>(bytes);
  });
  if (!runs) return;
  write(call.queue(), items);
  primitive(items, gpu::On(call.queue().stream, rest, bytes));
}

/// Calls primitive(segments, on) with a segment for each packed row.
template <class Primitive>
void with_rows(const char* name, std::int64_t rows, std::int64_t columns, const gpu::On& on, Primitive primitive) {
  with_staged<std::int64_t>(
      name, rows + 1, on,
      [&](const gpu::Queue& queue, std::int64_t* offsets) { write_row_offsets(queue, offsets, rows, columns); },
      [&](const std::int64_t* offsets, gpu::On rest) { primitive(gpu::Segments(offsets, rows), rest); });
}

}  // namespace unspool::dispatch
