#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "call.h"
#include "staged.h"

namespace unspool::python {
namespace {

/// The address of an array, or 0 and a value.
template <class T>
using Setting = std::pair<Address, T>;

template <class T>
PerRow<T> per_row(const Setting<T>& setting) {
  return {at<T>(setting.first), setting.second};
}

gpu::Logits logits_of(std::string_view type, Address values, const gpu::LogitShape& shape) {
  if (type == "float32") return {at<float>(values), shape};
  if (type == "float16") return {at<gpu::F16>(values), shape};
  if (type == "bfloat16") return {at<gpu::BF16>(values), shape};
  refuse_type(type);
}

void sample(nb::handle call, std::string_view type, Address values, Address tokens, Address logprobs, std::int64_t rows,
            std::int64_t vocabulary, std::int64_t row_stride, Setting<float> temperature, Setting<std::int32_t> top_k,
            Setting<float> top_p, Setting<float> min_p, Setting<std::uint64_t> seed, Setting<std::uint64_t> offset) {
  const SettingColumns columns{per_row(temperature), per_row(top_k), per_row(top_p),
                               per_row(min_p),       per_row(seed),  per_row(offset)};
  const auto choose = [&](const gpu::SampleSettings* settings, gpu::On on) {
    gpu::sample(logits_of(type, values, {rows, vocabulary, row_stride}), settings,
                {at<std::int32_t>(tokens), at<float>(logprobs)}, {}, on);
  };
  run(call, [&](gpu::On on) {
    if (columns.temperature.rows == nullptr && columns.temperature.all == 0) return choose(nullptr, on);
    with_staged<gpu::SampleSettings>(
        "sample", rows, on,
        [&](const gpu::Queue& queue, gpu::SampleSettings* settings) { write_settings(queue, settings, rows, columns); },
        choose);
  });
}

}  // namespace

void bind_sample(nb::module_& module) { module.def("sample", sample); }

}  // namespace unspool::python
