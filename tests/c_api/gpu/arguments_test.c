#include <math.h>
#include <string.h>

#include "tests.h"

static int refuses(unspool_status status, const char* param) {
  return status == UNSPOOL_INVALID_ARGUMENT && strcmp(unspool_last_error_param(), param) == 0 &&
         *unspool_last_error() != 0;
}

static unspool_status multiply(unspool_type type, unspool_type out_type, unspool_scalar alpha, unspool_gemm_input a,
                               void* c) {
  const unspool_gemm_input b = {a.data, 2, UNSPOOL_NO_TRANSPOSE, 0};
  const unspool_scalar zero = {0, 0};
  return unspool_gemm(type, out_type, 2, 2, 2, 1, alpha, a, b, zero, (unspool_gemm_output){c, 2, 0}, on_stream());
}

void test_wrong_arguments(void) {
  describe("wrong arguments");
  const Array input = array_between(UNSPOOL_F32, 64, 1, 9);
  const Array output = array_between(UNSPOOL_F32, 64, 0, 0);
  void* in = input.device;
  void* out = output.device;
  const unspool_on* on = on_stream();

  CHECK(refuses(unspool_sort(0, in, out, 1, 4, UNSPOOL_ASCENDING, on), "type"));
  CHECK(refuses(unspool_sort(UNSPOOL_COMPLEX_F64 + 1, in, out, 1, 4, UNSPOOL_ASCENDING, on), "type"));
  CHECK(refuses(unspool_sort(UNSPOOL_COMPLEX_F32, in, out, 1, 4, UNSPOOL_ASCENDING, on), "type"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, out, 1, 4, 2, on), "order"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, out, -1, 4, UNSPOOL_ASCENDING, on), "rows"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, out, 1, -4, UNSPOOL_ASCENDING, on), "columns"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, out, INT64_MAX, INT64_MAX, UNSPOOL_ASCENDING, on), "rows"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, NULL, out, 1, 4, UNSPOOL_ASCENDING, on), "keys"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, NULL, 2, 4, UNSPOOL_ASCENDING, on), "sorted_keys"));
  CHECK(refuses(unspool_sort(UNSPOOL_F32, in, in, 1, 4, UNSPOOL_ASCENDING, on), "sorted_keys"));
  CHECK(refuses(unspool_sort_pairs(UNSPOOL_F32, in, out, 0, in, out, 1, 4, UNSPOOL_ASCENDING, on), "value_bytes"));
  CHECK(refuses(unspool_argsort(UNSPOOL_F32, in, NULL, 1, 4, UNSPOOL_ASCENDING, on), "indices"));
  CHECK(refuses(unspool_top_k(UNSPOOL_F32, in, out, out, 1, 4, 5, UNSPOOL_ASCENDING, on), "k"));
  CHECK(refuses(unspool_inclusive_scan(UNSPOOL_F16, in, out, 1, 4, UNSPOOL_SUM, on), "type"));
  CHECK(refuses(unspool_exclusive_scan(UNSPOOL_F32, in, out, 1, 4, 3, on), "combine"));
  CHECK(refuses(unspool_inclusive_scan(UNSPOOL_F32, in, NULL, 2, 4, UNSPOOL_SUM, on), "out"));

  const unspool_scalar one = {1, 0};
  const unspool_gemm_input a = {in, 2, UNSPOOL_NO_TRANSPOSE, 0};
  CHECK(refuses(multiply(UNSPOOL_F32, UNSPOOL_F16, one, a, out), "type"));
  CHECK(strstr(unspool_last_error(), "from float32 to float16") != NULL);
  CHECK(refuses(multiply(UNSPOOL_F32, 99, one, a, out), "out_type"));
  CHECK(refuses(multiply(UNSPOOL_F32, UNSPOOL_F32, (unspool_scalar){1, 1}, a, out), "alpha"));
  CHECK(refuses(multiply(UNSPOOL_I8, UNSPOOL_I32, (unspool_scalar){0.5, 0}, a, out), "alpha"));
  CHECK(refuses(multiply(UNSPOOL_I8, UNSPOOL_I32, (unspool_scalar){3e9, 0}, a, out), "alpha"));
  CHECK(refuses(multiply(UNSPOOL_F32, UNSPOOL_F32, one, (unspool_gemm_input){in, 2, 3, 0}, out), "a.op"));
  CHECK(refuses(multiply(UNSPOOL_F32, UNSPOOL_F32, one, (unspool_gemm_input){in, 1, 0, 0}, out), "a.leading"));
  CHECK(refuses(multiply(UNSPOOL_F32, UNSPOOL_F32, one, a, NULL), "c.data"));

  CHECK(refuses(unspool_sample(UNSPOOL_F32, in, out, NULL, 1, 4, (unspool_sampling){.temperature = NAN}, on),
                "temperature"));
  CHECK(refuses(unspool_sample(UNSPOOL_F32, in, out, NULL, 1, 4, (unspool_sampling){.temperature = 1}, on), "top_p"));
  CHECK(refuses(unspool_sample(UNSPOOL_F32, in, out, NULL, -1, 4, (unspool_sampling){.temperature = 1, .top_p = 1}, on),
                "rows"));
  CHECK(refuses(unspool_sample(UNSPOOL_F64, in, out, NULL, 1, 4, (unspool_sampling){.temperature = 0}, on), "type"));

  describe("empty arrays");
  for (int rows = 0; rows < 3; ++rows) {
    const int columns = rows == 0 ? 5 : 0;
    CHECK(unspool_sort(UNSPOOL_F32, NULL, NULL, rows, columns, UNSPOOL_ASCENDING, on) == UNSPOOL_OK);
    CHECK(unspool_argsort(UNSPOOL_F32, NULL, NULL, rows, columns, UNSPOOL_ASCENDING, on) == UNSPOOL_OK);
    CHECK(unspool_inclusive_scan(UNSPOOL_F32, NULL, NULL, rows, columns, UNSPOOL_SUM, on) == UNSPOOL_OK);
  }
  CHECK(strcmp(unspool_last_error(), "") == 0);

  download(output);
  for (int i = 0; i < 64; ++i) CHECK(get(output, i) == 0);
  array_free(input);
  array_free(output);
}

void test_stream_and_scratch(void) {
  describe("a stream and scratch of the caller's");
  enum { kRows = 2, kColumns = 300 };
  const Array keys = array_between(UNSPOOL_I32, kRows * kColumns, 0, 0);
  const Array sorted = array_between(UNSPOOL_I32, kRows * kColumns, -1, -1);
  size_t bytes = 0;
  const unspool_on measure = {.needed_bytes = &bytes};
  CHECK(unspool_sort(UNSPOOL_I32, NULL, NULL, kRows, kColumns, UNSPOOL_ASCENDING, &measure) == UNSPOOL_OK);
  CHECK(bytes > 0);

  char* scratch = device_allocate(bytes);
  const unspool_on wrong[] = {
      {0, NULL, scratch, bytes - 1, NULL}, {0, NULL, scratch + 1, bytes, NULL}, {0, NULL, NULL, bytes, NULL}};
  for (int i = 0; i < 3; ++i) {
    CHECK(refuses(unspool_sort(UNSPOOL_I32, keys.device, sorted.device, kRows, kColumns, 0, &wrong[i]), "scratch"));
  }

  // Work that went to any other stream would not wait for the replay, and would sort the zeros.
  const Array later = array_between(UNSPOOL_I32, kRows * kColumns, 0, 0);
  for (int i = 0; i < kRows * kColumns; ++i) put(later, i, kColumns - i % kColumns);
  upload(later);
  const unspool_on on = {.stream = device_stream(), .scratch = scratch, .scratch_bytes = bytes};
  device_record();
  device_start_copy(keys.device, later.device, keys.bytes);
  CHECK(unspool_sort(UNSPOOL_I32, keys.device, sorted.device, kRows, kColumns, UNSPOOL_ASCENDING, &on) == UNSPOOL_OK);
  device_replay();
  download(sorted);
  for (int i = 0; i < kRows * kColumns; ++i) CHECK(get(sorted, i) == i % kColumns + 1);
  device_free(scratch);
  array_free(keys);
  array_free(later);
  array_free(sorted);
}
