#include <math.h>

#include "tests.h"

typedef struct Range {
  unspool_type type;
  long double least;
  long double most;
} Range;

static long double combined(Range range, unspool_combine combine, long double total, long double item) {
  if (combine == UNSPOOL_MIN) return fminl(total, item);
  if (combine == UNSPOOL_MAX) return fmaxl(total, item);
  return range.type == UNSPOOL_U8 ? fmodl(total + item, 256) : total + item;
}

static void test_case(Range range, int64_t rows, int64_t columns, unspool_combine combine) {
  describe("scans of type %d, %d x %d, combine %d", range.type, (int)rows, (int)columns, combine);
  const Array items = array_between(range.type, rows * columns, range.least < 0 ? -100 : 0, 100);
  const Array before = array_of_keys(range.type, rows * columns);
  const Array through = array_of_keys(range.type, rows * columns);
  CHECK(unspool_exclusive_scan(range.type, items.device, before.device, rows, columns, combine, on_stream()) ==
        UNSPOOL_OK);
  CHECK(unspool_inclusive_scan(range.type, items.device, items.device, rows, columns, combine, on_stream()) ==
        UNSPOOL_OK);
  download(before);
  device_copy(through.host, items.device, items.bytes);

  long double total = 0;
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (i % columns == 0) total = combine == UNSPOOL_SUM ? 0 : combine == UNSPOOL_MIN ? range.most : range.least;
    CHECK(get(before, i) == total);
    total = combined(range, combine, total, get(items, i));
    CHECK(get(through, i) == total);
  }
  array_free(items);
  array_free(before);
  array_free(through);
}

void test_scans(void) {
  const Range ranges[] = {{UNSPOOL_U8, 0, UINT8_MAX},        {UNSPOOL_I32, INT32_MIN, INT32_MAX},
                          {UNSPOOL_U32, 0, UINT32_MAX},      {UNSPOOL_I64, INT64_MIN, INT64_MAX},
                          {UNSPOOL_U64, 0, UINT64_MAX},      {UNSPOOL_F32, -INFINITY, INFINITY},
                          {UNSPOOL_F64, -INFINITY, INFINITY}};
  for (int i = 0; i < 7; ++i) {
    for (unspool_combine combine = UNSPOOL_SUM; combine <= UNSPOOL_MAX; ++combine) {
      test_case(ranges[i], 1, 12000, combine);
      test_case(ranges[i], 5, 77, combine);
    }
  }
}
