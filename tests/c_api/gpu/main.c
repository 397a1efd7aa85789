// The C API's primitives against plain loops. Without a GPU it ends with status 77, which CTest counts as a skip.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests.h"

static char current_case[200];
static int cases;

void describe(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current_case, sizeof current_case, format, arguments);
  va_end(arguments);
  ++cases;
}

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nCase: %s\nLast error: %s\n", file, line, condition, current_case,
          unspool_last_error());
  exit(1);
}

const unspool_on* on_stream(void) {
  static unspool_on on;
  on.stream = device_stream();
  return &on;
}

int main(void) {
  if (unspool_sort(UNSPOOL_F32, NULL, NULL, 1, 0, UNSPOOL_ASCENDING, NULL) == UNSPOOL_NO_GPU) {
    printf("Skipped for want of a GPU: %s\n", unspool_last_error());
    return 77;
  }
  test_wrong_arguments();
  test_sorts();
  test_scans();
  test_gemm();
  test_sampling();
  test_stream_and_scratch();
  printf("%d cases passed\n", cases);
  return 0;
}
