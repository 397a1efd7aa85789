// The numbers are whole and small, so every type holds every sum exactly.

#include <complex.h>
#include <stdlib.h>

#include "tests.h"

typedef struct Pair {
  unspool_type type;
  unspool_type out_type;
  unspool_type part;
  unspool_type out_part;
} Pair;

enum { kM = 70, kN = 37, kK = 19, kBatches = 2 };

static double complex item(Array array, int parts, int64_t index) {
  return (double)get(array, parts * index) + (parts == 2 ? (double)get(array, 2 * index + 1) * I : 0);
}

static double complex operand(Array array, int parts, unspool_gemm_input input, int batch, int row, int column) {
  const int64_t within = input.op == UNSPOOL_NO_TRANSPOSE ? column * input.leading + row : row * input.leading + column;
  const double complex value = item(array, parts, batch * input.batch_stride + within);
  return input.op == UNSPOOL_CONJUGATE_TRANSPOSE ? conj(value) : value;
}

static void test_case(Pair pair, unspool_op a_op, unspool_op b_op) {
  describe("gemm from type %d to %d, ops %d and %d", pair.type, pair.out_type, a_op, b_op);
  const int parts = pair.type == pair.part ? 1 : 2;
  // Every column is padded, and all batches share B.
  const int64_t a_leading = (a_op == UNSPOOL_NO_TRANSPOSE ? kM : kK) + 2;
  const int64_t b_leading = (b_op == UNSPOOL_NO_TRANSPOSE ? kK : kN) + 5;
  const int64_t c_leading = kM + 1;
  const int64_t c_count = kBatches * c_leading * kN;
  const Array a = array_between(pair.part, parts * kBatches * a_leading * kM, -2, 2);
  const Array b = array_between(pair.part, parts * b_leading * kN, -2, 2);
  const Array c = array_between(pair.out_part, parts * c_count, -9, 9);
  const unspool_gemm_input a_input = {a.device, a_leading, a_op, a_leading * kM};
  const unspool_gemm_input b_input = {b.device, b_leading, b_op, 0};
  const unspool_gemm_output c_output = {c.device, c_leading, c_leading * kN};
  const unspool_scalar alpha = {2, parts == 2 ? 1 : 0};
  const unspool_scalar beta = {-3, parts == 2 ? 2 : 0};

  double complex* expected = malloc(c_count * sizeof(double complex));
  for (int64_t i = 0; i < c_count; ++i) {
    const int row = (int)(i % c_leading);
    const int column = (int)(i / c_leading % kN);
    const int batch = (int)(i / c_leading / kN);
    expected[i] = item(c, parts, i);
    if (row >= kM) continue;
    double complex sum = 0;
    for (int depth = 0; depth < kK; ++depth) {
      sum += operand(a, parts, a_input, batch, row, depth) * operand(b, parts, b_input, batch, depth, column);
    }
    expected[i] = (alpha.real + alpha.imaginary * I) * sum + (beta.real + beta.imaginary * I) * expected[i];
  }

  CHECK(unspool_gemm(pair.type, pair.out_type, kM, kN, kK, kBatches, alpha, a_input, b_input, beta, c_output,
                     on_stream()) == UNSPOOL_OK);
  download(c);
  for (int64_t i = 0; i < c_count; ++i) CHECK(item(c, parts, i) == expected[i]);
  free(expected);
  array_free(a);
  array_free(b);
  array_free(c);
}

void test_gemm(void) {
  const Pair pairs[] = {
      {UNSPOOL_F16, UNSPOOL_F16, UNSPOOL_F16, UNSPOOL_F16},
      {UNSPOOL_F16, UNSPOOL_F32, UNSPOOL_F16, UNSPOOL_F32},
      {UNSPOOL_BF16, UNSPOOL_BF16, UNSPOOL_BF16, UNSPOOL_BF16},
      {UNSPOOL_BF16, UNSPOOL_F32, UNSPOOL_BF16, UNSPOOL_F32},
      {UNSPOOL_I8, UNSPOOL_I32, UNSPOOL_I8, UNSPOOL_I32},
      {UNSPOOL_I8, UNSPOOL_F32, UNSPOOL_I8, UNSPOOL_F32},
      {UNSPOOL_F32, UNSPOOL_F32, UNSPOOL_F32, UNSPOOL_F32},
      {UNSPOOL_F64, UNSPOOL_F64, UNSPOOL_F64, UNSPOOL_F64},
      {UNSPOOL_COMPLEX_I8, UNSPOOL_COMPLEX_F32, UNSPOOL_I8, UNSPOOL_F32},
      {UNSPOOL_COMPLEX_F32, UNSPOOL_COMPLEX_F32, UNSPOOL_F32, UNSPOOL_F32},
      {UNSPOOL_COMPLEX_F64, UNSPOOL_COMPLEX_F64, UNSPOOL_F64, UNSPOOL_F64},
  };
  for (int i = 0; i < 11; ++i) {
    test_case(pairs[i], UNSPOOL_NO_TRANSPOSE, UNSPOOL_NO_TRANSPOSE);
    test_case(pairs[i], UNSPOOL_TRANSPOSE, UNSPOOL_CONJUGATE_TRANSPOSE);
    test_case(pairs[i], UNSPOOL_CONJUGATE_TRANSPOSE, UNSPOOL_NO_TRANSPOSE);
    test_case(pairs[i], UNSPOOL_NO_TRANSPOSE, UNSPOOL_TRANSPOSE);
  }
}
