// Checks what only a C caller can get wrong, and passes the call on. The primitives check the rest.

#include "dispatch/primitives.h"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/fail.h"
#include "c_api/status.h"
#include "dispatch/current_device.h"
#include "unspool/gpu/runtime/device.h"
#include "unspool/gpu/top_k.h"

namespace {

using namespace unspool;
using c_api::status_of;
using dispatch::Type;

/// C numbers an enum's members in their order, from `first` to `last`.
template <class Enum>
Enum member_of(const char* name, std::int32_t code, std::int32_t first, std::int32_t last) {
  if (code < first || code > last) {
    refuse_param(name, "{} must be one of its constants, which run from {} to {}, not {}", name, first, last, code);
  }
  return static_cast<Enum>(code - first);
}

Type type_of(unspool_type code, const char* name = "type") {
  return member_of<Type>(name, code, UNSPOOL_BOOL, UNSPOOL_COMPLEX_F64);
}

bool descends(unspool_order order) { return member_of<bool>("order", order, UNSPOOL_ASCENDING, UNSPOOL_DESCENDING); }

dispatch::Rows rows_of(std::int64_t rows, std::int64_t columns) {
  // More than any GPU holds, and few enough that no count of bytes overflows.
  constexpr std::int64_t kMostItems = std::int64_t{1} << 40;
  if (rows < 0) refuse_param("rows", "rows must be 0 or more, not {}", rows);
  if (columns < 0) refuse_param("columns", "columns must be 0 or more, not {}", columns);
  if (std::max<std::int64_t>(rows, 1) > kMostItems / std::max<std::int64_t>(columns, 1)) {
    refuse_param("rows", "{} rows of {} columns are more than 2^40 items", rows, columns);
  }
  return {rows, columns};
}

gpu::GemmInput<void> input_of(const char* op_name, const unspool_gemm_input& input) {
  const auto op = member_of<gpu::Op>(op_name, input.op, UNSPOOL_NO_TRANSPOSE, UNSPOOL_CONJUGATE_TRANSPOSE);
  return {input.data, input.leading, op, input.batch_stride};
}

std::complex<double> factor_of(const char* name, unspool_scalar value, Type out_type) {
  if (value.imaginary != 0 && out_type != Type::kComplexF32 && out_type != Type::kComplexF64) {
    refuse_param(name, "{} must be real for an output of {}", name, name_of(out_type));
  }
  const bool is_int = value.real >= INT_MIN && value.real <= INT_MAX && std::trunc(value.real) == value.real;
  if (out_type == Type::kI32 && !is_int) {
    refuse_param(name, "{} must be a 32-bit integer for an output of int32, not {}", name, value.real);
  }
  return {value.real, value.imaginary};
}

template <class T>
dispatch::PerRow<T> setting_of(const char* name, T value, T most) {
  if (value >= 0 && value <= most) return {nullptr, value};
  refuse_param(name, "{} must be between 0 and {}, not {}", name, most, value);
}

/// Calls primitive(gpu::On), or measures it, as `given` says.
template <class Primitive>
void run(const unspool_on* given, Primitive primitive) {
  const unspool_on on = given != nullptr ? *given : unspool_on{};
  std::optional<dispatch::CurrentDevice> device;
  try {
    device.emplace(on.device);
    gpu::current_limits();
  } catch (const Error& error) {
    throw c_api::NoGpu(error.what());
  }
  auto* stream = static_cast<cudaStream_t>(on.stream);
  if (on.needed_bytes != nullptr) {
    *on.needed_bytes = gpu::scratch_bytes(primitive);
  } else if (on.scratch == nullptr && on.scratch_bytes == 0) {
    primitive(gpu::On(stream));
  } else {
    primitive(gpu::On(stream, on.scratch, on.scratch_bytes));
  }
}

void sort_rows(unspool_type type, gpu::SortArrays arrays, dispatch::Rows shape, unspool_order order,
               const unspool_on* on) {
  arrays.key_type = key_type("sort", type_of(type));
  const bool descending = descends(order);
  run(on, [&](gpu::On where) { dispatch::sort(arrays, shape, descending, where); });
}

unspool_status scan_rows(unspool_type type, const void* items, void* out, std::int64_t rows, std::int64_t columns,
                         unspool_combine combine, bool exclusive, const unspool_on* on) {
  return status_of([&] {
    const auto how = member_of<dispatch::Combine>("combine", combine, UNSPOOL_SUM, UNSPOOL_MAX);
    const dispatch::Scan job{type_of(type), items, out, rows_of(rows, columns), how, exclusive};
    run(on, [&](gpu::On where) { dispatch::scan(job, where); });
  });
}

}  // namespace

unspool_status unspool_sort(unspool_type type, const void* keys, void* sorted_keys, int64_t rows, int64_t columns,
                            unspool_order order, const unspool_on* on) {
  return status_of(
      [&] { sort_rows(type, {.keys = keys, .sorted_keys = sorted_keys}, rows_of(rows, columns), order, on); });
}

unspool_status unspool_sort_pairs(unspool_type type, const void* keys, void* sorted_keys, size_t value_bytes,
                                  const void* values, void* sorted_values, int64_t rows, int64_t columns,
                                  unspool_order order, const unspool_on* on) {
  return status_of([&] {
    constexpr std::size_t kMostBytes = 1 << 20;
    if (value_bytes == 0 || value_bytes > kMostBytes) {
      refuse_param("value_bytes", "value_bytes must be between 1 and {}, not {}", kMostBytes, value_bytes);
    }
    const gpu::ValueType value_type{value_bytes, std::gcd(value_bytes, std::size_t{8})};
    sort_rows(type, {{}, keys, sorted_keys, value_type, values, sorted_values}, rows_of(rows, columns), order, on);
  });
}

unspool_status unspool_argsort(unspool_type type, const void* keys, int64_t* indices, int64_t rows, int64_t columns,
                               unspool_order order, const unspool_on* on) {
  return status_of([&] {
    const Type key = type_of(type);
    const dispatch::Rows shape = rows_of(rows, columns);
    const bool descending = descends(order);
    run(on, [&](gpu::On where) { dispatch::argsort(key, keys, indices, shape, descending, where); });
  });
}

unspool_status unspool_top_k(unspool_type type, const void* values, void* top_values, int32_t* top_indices,
                             int64_t rows, int64_t columns, int64_t k, unspool_order order, const unspool_on* on) {
  return status_of([&] {
    const gpu::TopKArrays arrays{key_type("top_k", type_of(type)), values, top_values, top_indices};
    const dispatch::Rows shape = rows_of(rows, columns);
    const gpu::Top top = descends(order) ? gpu::Top::kLargest : gpu::Top::kSmallest;
    run(on, [&](gpu::On where) { gpu::top_k(arrays, {shape.rows, shape.columns, k}, top, where); });
  });
}

unspool_status unspool_inclusive_scan(unspool_type type, const void* items, void* out, int64_t rows, int64_t columns,
                                      unspool_combine combine, const unspool_on* on) {
  return scan_rows(type, items, out, rows, columns, combine, /*exclusive=*/false, on);
}

unspool_status unspool_exclusive_scan(unspool_type type, const void* items, void* out, int64_t rows, int64_t columns,
                                      unspool_combine combine, const unspool_on* on) {
  return scan_rows(type, items, out, rows, columns, combine, /*exclusive=*/true, on);
}

unspool_status unspool_gemm(unspool_type type, unspool_type out_type, int64_t m, int64_t n, int64_t k, int64_t batches,
                            unspool_scalar alpha, unspool_gemm_input a, unspool_gemm_input b, unspool_scalar beta,
                            unspool_gemm_output c, const unspool_on* on) {
  return status_of([&] {
    const Type out = type_of(out_type, "out_type");
    const dispatch::Gemm job{.type = type_of(type),
                             .out_type = out,
                             .m = m,
                             .n = n,
                             .k = k,
                             .a = input_of("a.op", a),
                             .b = input_of("b.op", b),
                             .c = {c.data, c.leading, c.batch_stride},
                             .alpha = factor_of("alpha", alpha, out),
                             .beta = factor_of("beta", beta, out),
                             .batches = batches};
    run(on, [&](gpu::On where) { dispatch::gemm(job, where); });
  });
}

unspool_status unspool_sample(unspool_type type, const void* logits, int32_t* tokens, float* logprobs, int64_t rows,
                              int64_t vocabulary, unspool_sampling settings, const unspool_on* on) {
  return status_of([&] {
    const dispatch::SettingColumns columns{setting_of("temperature", settings.temperature, FLT_MAX),
                                           setting_of("top_k", settings.top_k, INT_MAX),
                                           setting_of("top_p", settings.top_p, 1.0F),
                                           setting_of("min_p", settings.min_p, 1.0F),
                                           {nullptr, settings.seed},
                                           {nullptr, settings.offset}};
    // A struct of zeros with only its temperature set would otherwise be greedy without a word.
    if (settings.temperature > 0 && settings.top_p == 0)
      refuse_param("top_p", "top_p must be above 0; 1 switches it off");
    // The settings take scratch for each row before the sampler sees the shape.
    const dispatch::Sample job{type_of(type), logits, {rows_of(rows, 1).rows, vocabulary}, columns, {tokens, logprobs}};
    run(on, [&](gpu::On where) { dispatch::sample(job, where); });
  });
}
