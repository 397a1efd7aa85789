#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "call.h"
#include "dispatch/primitives.h"

namespace unspool::python {
namespace {

/// The address of an array, or 0 and a value.
template <class T>
using Setting = std::pair<Address, T>;

template <class T>
dispatch::PerRow<T> per_row(const Setting<T>& setting) {
  return {at<T>(setting.first), setting.second};
}

void sample(nb::handle call, std::string_view type, Address values, Address tokens, Address logprobs, std::int64_t rows,
            std::int64_t vocabulary, std::int64_t row_stride, Setting<float> temperature, Setting<std::int32_t> top_k,
            Setting<float> top_p, Setting<float> min_p, Setting<std::uint64_t> seed, Setting<std::uint64_t> offset) {
  const dispatch::Sample job{
      dispatch::type_named(type),
      at(values),
      {rows, vocabulary, row_stride},
      {per_row(temperature), per_row(top_k), per_row(top_p), per_row(min_p), per_row(seed), per_row(offset)},
      {at<std::int32_t>(tokens), at<float>(logprobs)}};
  run(call, [&](gpu::On on) { dispatch::sample(job, on); });
}

}  // namespace

void bind_sample(nb::module_& module) { module.def("sample", sample); }

}  // namespace unspool::python
