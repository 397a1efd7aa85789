#pragma once

// Arrays of any type with a copy on each side, whose items are read and written as numbers.

#include "unspool/c_api.h"

typedef struct Array {
  /// Not complex: a complex item is two of these items.
  unspool_type type;
  size_t bytes;
  unsigned char* host;
  void* device;
} Array;

size_t bytes_of(unspool_type type);

/// Holds random whole numbers from `least` to `most`.
Array array_between(unspool_type type, int64_t count, int least, int most);
/// Integers take their whole range, and floats are small and of both signs.
Array array_of_keys(unspool_type type, int64_t count);
void array_free(Array array);

void upload(Array array);
void download(Array array);

long double get(Array array, int64_t index);
/// The value fits the type exactly, and is small.
void put(Array array, int64_t index, double value);
