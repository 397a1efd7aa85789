#include <nanobind/stl/tuple.h>

#include <tuple>

#include "bindings.h"
#include "call.h"
#include "dispatch/exported.h"
#include "dispatch/type.h"

namespace unspool::python {
namespace {

/// As unspool/_gpu.pyi describes them.
using TableTuple = std::tuple<Address, std::string_view, std::int64_t, std::int64_t>;
using BagsTuple = std::tuple<Address, std::int64_t, Address, std::int64_t, int, bool, Address>;
using OptimiserTuple = std::tuple<int, float, Address, float, Address, std::int64_t, double, double>;

gpu::Table table_of(const TableTuple& tuple) {
  const auto [values, type, rows, width] = tuple;
  if (type == "float32") return {at(values), gpu::Table::Type::kF32, rows, width};
  if (type == "float16") return {at(values), gpu::Table::Type::kF16, rows, width};
  if (type == "bfloat16") return {at(values), gpu::Table::Type::kBF16, rows, width};
  dispatch::refuse_type("embedding_bag", dispatch::type_named(type));
}

gpu::Indices indices_at(Address address, int bytes) {
  return bytes == 4 ? gpu::Indices(at<std::int32_t>(address)) : gpu::Indices(at<std::int64_t>(address));
}

gpu::Bags bags_of(const BagsTuple& tuple) {
  const auto [keys, key_count, offsets, count, bytes, mean, weights] = tuple;
  const gpu::Pooling pooling = mean ? gpu::Pooling::kMean : gpu::Pooling::kSum;
  return {indices_at(keys, bytes), key_count, indices_at(offsets, bytes), count, pooling, at<float>(weights)};
}

gpu::Optimiser optimiser_of(const OptimiserTuple& tuple) {
  const auto [rule, rate, squares, epsilon, means, step, beta1, beta2] = tuple;
  return {
      static_cast<gpu::Optimiser::Rule>(rule), rate, at<float>(squares), epsilon, at<float>(means), step, beta1, beta2};
}

void pool_bags(nb::handle call, const TableTuple& table, const BagsTuple& bags, Address pooled, Address faults) {
  run(call, [&](gpu::On on) {
    dispatch::embedding_bag(table_of(table), bags_of(bags), at<float>(pooled), at<gpu::BagFaults>(faults), on);
  });
}

void update_rows(nb::handle call, const TableTuple& table, const BagsTuple& bags, Address gradient,
                 const OptimiserTuple& optimiser, Address faults) {
  run(call, [&](gpu::On on) {
    dispatch::embedding_bag_update(table_of(table), bags_of(bags), at<float>(gradient), optimiser_of(optimiser),
                                   at<gpu::BagFaults>(faults), on);
  });
}

void row_gradients(nb::handle call, const TableTuple& table, const BagsTuple& bags, Address gradient, Address rows,
                   Address sums, Address count, Address faults) {
  run(call, [&](gpu::On on) {
    dispatch::embedding_bag_gradients(table_of(table), bags_of(bags), at<float>(gradient),
                                      {at<std::int64_t>(rows), at<float>(sums), at<std::int64_t>(count)},
                                      at<gpu::BagFaults>(faults), on);
  });
}

}  // namespace

void bind_embedding_bag(nb::module_& module) {
  module.def("pool_bags", pool_bags);
  module.def("update_rows", update_rows);
  module.def("row_gradients", row_gradients);
}

}  // namespace unspool::python
