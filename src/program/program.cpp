#include "program/program.h"

#include <algorithm>

namespace unspool {

Projection Projection::slice_outputs(std::int64_t first, std::int64_t count) const {
  return {weight.slice_rows(first, count), bias ? std::optional(bias->slice_rows(first, count)) : std::nullopt};
}

Projection Projection::gather_outputs(std::span<const std::int64_t> order) const {
  return {weight.gather_rows(order), bias ? std::optional(bias->gather_rows(order)) : std::nullopt};
}

int Program::input_width() const {
  int width = 0;
  for (const Operation& operation : operations) {
    const auto* input = std::get_if<op::Input>(&operation);
    if (input != nullptr) width = std::max(width, input->first_column + input->width);
  }
  return width;
}

int Program::export_width() const {
  int width = 0;
  for (const ValueId value : outputs.exported) width += values[value].width;
  return width;
}

}  // namespace unspool
