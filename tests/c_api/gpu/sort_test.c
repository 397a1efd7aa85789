#include <stdlib.h>
#include <string.h>

#include "tests.h"

/// For each row, the columns in the order of an insertion sort.
static int64_t* sorted_columns(Array keys, int64_t rows, int64_t columns, unspool_order order) {
  int64_t* all = malloc(rows * columns * sizeof(int64_t));
  const int sign = order == UNSPOOL_ASCENDING ? 1 : -1;
  for (int64_t start = 0; start < rows * columns; start += columns) {
    int64_t* row = all + start;
    for (int64_t column = 0; column < columns; ++column) {
      const long double key = sign * get(keys, start + column);
      int64_t place = column;
      for (; place > 0 && sign * get(keys, start + row[place - 1]) > key; --place) row[place] = row[place - 1];
      row[place] = column;
    }
  }
  return all;
}

static void test_case(unspool_type type, int64_t rows, int64_t columns, unspool_order order, size_t value_bytes) {
  describe("sorts of type %d, %d x %d, order %d", type, (int)rows, (int)columns, order);
  const int64_t count = rows * columns;
  const int64_t k = 7;
  const Array keys = array_of_keys(type, count);
  const Array values = array_of_keys(UNSPOOL_U8, count * value_bytes);
  const Array sorted = array_of_keys(type, count);
  const Array paired = array_of_keys(type, count);
  const Array moved = array_of_keys(UNSPOOL_U8, count * value_bytes);
  const Array indices = array_of_keys(UNSPOOL_I64, count);
  const Array top = array_of_keys(type, rows * k);
  const Array top_indices = array_of_keys(UNSPOOL_I32, rows * k);
  const unspool_on* on = on_stream();
  CHECK(unspool_sort(type, keys.device, sorted.device, rows, columns, order, on) == UNSPOOL_OK);
  CHECK(unspool_sort_pairs(type, keys.device, paired.device, value_bytes, values.device, moved.device, rows, columns,
                           order, on) == UNSPOOL_OK);
  CHECK(unspool_argsort(type, keys.device, indices.device, rows, columns, order, on) == UNSPOOL_OK);
  CHECK(unspool_top_k(type, keys.device, top.device, top_indices.device, rows, columns, k, order, on) == UNSPOOL_OK);
  const Array arrays[] = {keys, values, sorted, paired, moved, indices, top, top_indices};
  for (int i = 2; i < 8; ++i) download(arrays[i]);

  int64_t* expected = sorted_columns(keys, rows, columns, order);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i / columns;
    const int64_t rank = i % columns;
    const int64_t source = row * columns + expected[i];
    CHECK(get(sorted, i) == get(keys, source));
    CHECK(get(paired, i) == get(keys, source));
    CHECK(memcmp(moved.host + i * value_bytes, values.host + source * value_bytes, value_bytes) == 0);
    CHECK(get(indices, i) == expected[i]);
    if (rank >= k) continue;
    CHECK(get(top, row * k + rank) == get(keys, source));
    CHECK(get(top_indices, row * k + rank) == expected[i]);
  }
  free(expected);
  for (int i = 0; i < 8; ++i) array_free(arrays[i]);
}

void test_sorts(void) {
  for (unspool_type type = UNSPOOL_BOOL; type <= UNSPOOL_F64; ++type) {
    // Each type meets both orders, and the values have from 1 to 16 bytes.
    test_case(type, 1, 700, type % 2, type);
    test_case(type, 3, 90, 1 - type % 2, 17 - type);
  }
  test_case(UNSPOOL_F32, 2, 5000, UNSPOOL_DESCENDING, 4);
}
