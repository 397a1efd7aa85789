#include "array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

static int random_below(int limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int)((state >> 33) % (uint64_t)limit);
}

size_t bytes_of(unspool_type type) {
  switch (type) {
    case UNSPOOL_BOOL:
    case UNSPOOL_I8:
    case UNSPOOL_U8: return 1;
    case UNSPOOL_I16:
    case UNSPOOL_U16:
    case UNSPOOL_F16:
    case UNSPOOL_BF16: return 2;
    case UNSPOOL_I32:
    case UNSPOOL_U32:
    case UNSPOOL_F32: return 4;
    default: return 8;
  }
}

Array array_between(unspool_type type, int64_t count, int least, int most) {
  const size_t bytes = (size_t)count * bytes_of(type);
  const Array array = {type, bytes, malloc(bytes), device_allocate(bytes)};
  for (int64_t i = 0; i < count; ++i) put(array, i, least + random_below(most - least + 1));
  upload(array);
  return array;
}

Array array_of_keys(unspool_type type, int64_t count) {
  if (type == UNSPOOL_BOOL) return array_between(type, count, 0, 1);
  const Array array = array_between(type, count, -100, 100);
  if (type >= UNSPOOL_F16) return array;
  for (size_t i = 0; i < array.bytes; ++i) array.host[i] = (unsigned char)random_below(256);
  upload(array);
  return array;
}

void array_free(Array array) {
  free(array.host);
  device_free(array.device);
}

void upload(Array array) { device_copy(array.device, array.host, array.bytes); }

void download(Array array) { device_copy(array.host, array.device, array.bytes); }

/// A float of 16 bits, which is 0 or normal.
static double from_half(unsigned bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const unsigned one = 1U << fraction_bits;
  if ((bits & 0x7fff) == 0) return 0;
  const double size = ldexp(one | (bits & (one - 1)), (int)((bits & 0x7fff) >> fraction_bits) - bias - fraction_bits);
  return bits & 0x8000 ? -size : size;
}

static uint16_t to_half(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  int exponent = 0;
  const int fraction = (int)ldexp(2 * frexp(fabs(value), &exponent) - 1, fraction_bits);
  return value == 0 ? 0 : (uint16_t)((value < 0) << 15 | (exponent - 1 + bias) << fraction_bits | fraction);
}

long double get(Array array, int64_t index) {
  const void* items = array.host;
  switch (array.type) {
    case UNSPOOL_I8: return ((const int8_t*)items)[index];
    case UNSPOOL_I16: return ((const int16_t*)items)[index];
    case UNSPOOL_U16: return ((const uint16_t*)items)[index];
    case UNSPOOL_I32: return ((const int32_t*)items)[index];
    case UNSPOOL_U32: return ((const uint32_t*)items)[index];
    case UNSPOOL_I64: return ((const int64_t*)items)[index];
    case UNSPOOL_U64: return ((const uint64_t*)items)[index];
    case UNSPOOL_F16: return from_half(((const uint16_t*)items)[index], 10);
    case UNSPOOL_BF16: return from_half(((const uint16_t*)items)[index], 7);
    case UNSPOOL_F32: return ((const float*)items)[index];
    case UNSPOOL_F64: return ((const double*)items)[index];
    default: return array.host[index];
  }
}

void put(Array array, int64_t index, double value) {
  void* items = array.host;
  switch (array.type) {
    case UNSPOOL_F16: ((uint16_t*)items)[index] = to_half(value, 10); break;
    case UNSPOOL_BF16: ((uint16_t*)items)[index] = to_half(value, 7); break;
    case UNSPOOL_F32: ((float*)items)[index] = (float)value; break;
    case UNSPOOL_F64: ((double*)items)[index] = value; break;
    default: {
      // The low bytes come first on every host that CUDA runs on.
      const int64_t whole = (int64_t)value;
      memcpy(array.host + index * bytes_of(array.type), &whole, bytes_of(array.type));
    }
  }
}
