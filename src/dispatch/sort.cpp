#include "dispatch/primitives.h"
#include "dispatch/staged.h"

namespace unspool::dispatch {

void sort(const gpu::SortArrays& arrays, Rows shape, bool descending, gpu::On on) {
  const gpu::SortOptions options{descending ? gpu::Order::kDescending : gpu::Order::kAscending};
  if (shape.rows == 1) return gpu::radix_sort(arrays, shape.columns, options, on);
  with_rows("sort", shape.rows, shape.columns, on, [&](const gpu::Segments& segments, gpu::On rest) {
    gpu::segmented_sort(arrays, shape.items(), segments, options, rest);
  });
}

void argsort(Type type, const void* keys, std::int64_t* indices, Rows shape, bool descending, gpu::On on) {
  const gpu::KeyType key = key_type("argsort", type);
  // The sort would call them its values.
  gpu::Call("argsort", on).require_array("indices", indices, shape.items());
  // The sorted keys, which nobody wants, follow the unsorted indices.
  const std::int64_t key_start = (shape.items() + 31) / 32 * 32;
  with_staged<std::int64_t>(
      "argsort", key_start + (shape.items() * key.bytes + 7) / 8, on,
      [&](const gpu::Queue& queue, std::int64_t* unsorted) {
        write_columns(queue, unsorted, shape.rows, shape.columns);
      },
      [&](std::int64_t* unsorted, gpu::On rest) {
        void* sorted_keys = unsorted == nullptr ? nullptr : unsorted + key_start;
        sort({key, keys, sorted_keys, gpu::value_type_of<std::int64_t>(), unsorted, indices}, shape, descending, rest);
      });
}

}  // namespace unspool::dispatch
