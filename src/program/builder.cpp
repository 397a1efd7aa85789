#include "program/builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"

namespace unspool {
namespace {

void check_vector(std::string_view operation, const std::optional<Weight>& vector, std::int64_t length) {
  if (vector && (vector->rows() != length || vector->columns() != 1)) {
    fail("{}: {} is {} by {}, but must be a vector of {}", operation, vector->name(), vector->rows(), vector->columns(),
         length);
  }
}

}  // namespace

Projection Projection::slice_outputs(std::int64_t first, std::int64_t count) const {
  return {weight.slice_rows(first, count), bias ? std::optional(bias->slice_rows(first, count)) : std::nullopt};
}

ValueId ProgramBuilder::embed_tokens(const Weight& table) {
  count(table);
  return append(op::Embed{table, op::Embed::Index::kToken}, Rows::kTokens, table.columns());
}

ValueId ProgramBuilder::embed_positions(const Weight& table) {
  count(table);
  return append(op::Embed{table, op::Embed::Index::kPosition}, Rows::kTokens, table.columns());
}

ValueId ProgramBuilder::norm(ValueId input, const Normalization& normalization) {
  const auto& [kind, gain, bias, epsilon] = normalization;
  const ValueShape shape = shape_of("norm", input);
  check_vector("norm", gain, shape.width);
  check_vector("norm", bias, shape.width);
  return append(op::Norm{input, kind, gain, bias, epsilon}, shape.rows, shape.width);
}

ValueId ProgramBuilder::linear(ValueId input, const Projection& projection) {
  const auto& [weight, bias] = projection;
  const ValueShape shape = shape_of("linear", input);
  if (weight.columns() != shape.width) {
    fail("linear: {} takes {} inputs, but is given {}", weight.name(), weight.columns(), shape.width);
  }
  check_vector("linear", bias, weight.rows());
  count(weight);
  return append(op::Linear{input, weight, bias}, shape.rows, weight.rows());
}

ValueId ProgramBuilder::activate(ValueId input, Activation function) {
  const ValueShape shape = shape_of("activate", input);
  return append(op::Activate{input, function}, shape.rows, shape.width);
}

ValueId ProgramBuilder::add(ValueId left, ValueId right) {
  const ValueShape shape = common_shape("add", left, right);
  return append(op::Add{left, right}, shape.rows, shape.width);
}

ValueId ProgramBuilder::multiply(ValueId left, ValueId right) {
  const ValueShape shape = common_shape("multiply", left, right);
  return append(op::Multiply{left, right}, shape.rows, shape.width);
}

ValueId ProgramBuilder::rotary(ValueId input, const RotaryEmbedding& embedding) {
  const auto& [head_size, pairing, rotation] = embedding;
  const int width = token_width("rotary", input);
  if (head_size < 1 || width % head_size != 0) fail("rotary: a width of {} is not whole heads of {}", width, head_size);
  if (2 * std::ssize(rotation.frequencies) > head_size) {
    fail("rotary: {} pairs do not fit in a head of {}", rotation.frequencies.size(), head_size);
  }
  return append(op::Rotary{input, head_size, pairing, rotation}, Rows::kTokens, width);
}

ValueId ProgramBuilder::attention(ValueId query, ValueId key, ValueId value, const AttentionShape& shape) {
  if (shape.kv_heads < 1 || shape.heads % shape.kv_heads != 0) {
    fail("attention: {} heads cannot share {} key heads evenly", shape.heads, shape.kv_heads);
  }
  const auto check = [&](std::string_view operand, ValueId id, std::int64_t heads) {
    const int width = token_width("attention", id);
    if (width != heads * shape.head_size) {
      fail("attention: the {} has width {}, not {} heads of {}", operand, width, heads, shape.head_size);
    }
  };
  check("query", query, shape.heads);
  check("key", key, shape.kv_heads);
  check("value", value, shape.kv_heads);
  return append(op::Attention{query, key, value, shape}, Rows::kTokens, program_.values[query].width);
}

ValueId ProgramBuilder::pick_rows(ValueId input) {
  return append(op::PickRows{input}, Rows::kPicked, token_width("pick_rows", input));
}

Program ProgramBuilder::finish(ValueId logits, const ProgramTraits& traits) const {
  if (shape_of("finish", logits).rows != Rows::kPicked || logits != std::ssize(program_.values) - 1) {
    fail("finish: the logits must be the last value, and have picked rows");
  }
  for (const Operation& operation : program_.operations) {
    const auto* embed = std::get_if<op::Embed>(&operation);
    if (embed == nullptr) continue;
    const int needed = embed->index == op::Embed::Index::kToken ? program_.vocabulary() : traits.max_context;
    if (embed->table.rows() < needed) {
      fail("embed: {} has {} rows, but needs {}", embed->table.name(), embed->table.rows(), needed);
    }
  }
  Program program = program_;
  program.max_context = traits.max_context;
  program.fits_f16 = traits.fits_f16;
  program.stored_type = static_cast<DType>(std::ranges::max_element(numbers_by_type_) - numbers_by_type_.begin());
  return program;
}

ValueId ProgramBuilder::append(Operation operation, Rows rows, std::int64_t width) {
  if (width > std::numeric_limits<int>::max()) fail("a value cannot have a width of {}", width);
  program_.operations.push_back(std::move(operation));
  program_.values.push_back({rows, static_cast<int>(width)});
  return static_cast<ValueId>(program_.values.size() - 1);
}

ValueShape ProgramBuilder::shape_of(std::string_view operation, ValueId value) const {
  if (value < 0 || value >= std::ssize(program_.values)) fail("{}: there is no value {}", operation, value);
  return program_.values[value];
}

int ProgramBuilder::token_width(std::string_view operation, ValueId value) const {
  const ValueShape shape = shape_of(operation, value);
  if (shape.rows != Rows::kTokens) fail("{}: value {} has picked rows, not one for each token", operation, value);
  return shape.width;
}

ValueShape ProgramBuilder::common_shape(std::string_view operation, ValueId left, ValueId right) const {
  const ValueShape a = shape_of(operation, left);
  const ValueShape b = shape_of(operation, right);
  if (a.width != b.width) fail("{}: the widths {} and {} differ", operation, a.width, b.width);
  if (a.rows != b.rows) fail("{}: only one operand has picked rows", operation);
  return a;
}

void ProgramBuilder::count(const Weight& matrix) {
  numbers_by_type_.at(static_cast<std::size_t>(matrix.type())) += matrix.rows() * matrix.columns();
}

}  // namespace unspool
