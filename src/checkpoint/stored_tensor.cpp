#include "checkpoint/stored_tensor.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace unspool {
namespace {

/// Strides may repeat elements, as those of an expanded bias do, but only up to this many.
constexpr std::int64_t kMaxExpandedElements = 1 << 20;

bool is_dense(const StoredTensor& tensor, bool last_fastest) {
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    const std::size_t axis = last_fastest ? tensor.shape.size() - 1 - i : i;
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    if (__builtin_mul_overflow(stride, tensor.shape[axis], &stride)) return false;
  }
  return true;
}

std::int64_t count_elements(const StoredTensor& tensor) {
  if (std::ranges::count(tensor.shape, 0) > 0) return 0;
  const std::int64_t stored = static_cast<std::int64_t>(tensor.storage.size) / tensor.type.bytes;
  std::int64_t count = 1;
  for (const std::int64_t side : tensor.shape) {
    if (__builtin_mul_overflow(count, side, &count) || count > std::max(stored, kMaxExpandedElements)) {
      refuse("its strides repeat the {} stored elements to more than {}", stored, kMaxExpandedElements);
    }
  }
  return count;
}

void read_elements(const char* from, const ElementType& type, float* to, std::int64_t count) {
  if (type.bytes != sizeof(double)) {
    convert(from, type.weight_type.value_or(DType::kF32), to, DType::kF32, count);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    double value = 0;
    std::memcpy(&value, from + i * sizeof(double), sizeof(double));
    to[i] = static_cast<float>(value);
  }
}

}  // namespace

bool StoredTensor::is_row_major() const { return strides.empty() || is_dense(*this, true); }
bool StoredTensor::is_column_major() const { return !strides.empty() && is_dense(*this, false); }

std::vector<float> StoredTensor::to_floats() const {
  const std::int64_t count = count_elements(*this);
  if (count == 0) return {};
  const char* first = storage.read().data() + offset * type.bytes;
  std::vector<float> values(count);
  const std::int64_t run = is_row_major() ? count : strides.back() == 1 ? shape.back() : 1;
  for (std::int64_t done = 0; done < count; done += run) {
    std::int64_t at = 0;
    std::int64_t rest = done;
    for (std::size_t axis = shape.size(); rest > 0; rest /= shape[axis]) {
      --axis;
      at += rest % shape[axis] * strides[axis];
    }
    read_elements(first + at * type.bytes, type, &values[done], run);
  }
  return values;
}

}  // namespace unspool
