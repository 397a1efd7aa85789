#include "backend/reference/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "backend/reference/functions.h"

namespace unspool::reference {
namespace {

template <class Function>
Row combine(Row left, const Row& right, Function function) {
  std::ranges::transform(left, right, left.begin(), function);
  return left;
}

}  // namespace

Interpreter::Interpreter(Program program, const CacheGroups& groups, std::optional<DType> matrix_type,
                         std::optional<Quantisation> quantisation)
    : program_(std::move(program)), groups_(groups) {
  load_weights(matrix_type, quantisation);
  for (const Operation& operation : program_.operations) place_in_cache(operation);
}

void Interpreter::place_in_cache(const Operation& operation) {
  const auto place = [&](const void* op, std::size_t& end, std::size_t floats) {
    cache_offsets_[op] = std::exchange(end, end + floats);
  };
  const auto width = [&](ValueId value) -> std::size_t { return program_.values[value].width; };
  if (const auto* attention = std::get_if<op::Attention>(&operation)) {
    if (is_source(attention->query)) return;
    std::size_t& own = groups_.is_windowed(attention->locality.window) ? window_width_ : full_width_;
    place(attention, is_source(attention->key) ? source_width_ : own, 2 * width(attention->key));
  } else if (const auto* latent = std::get_if<op::LatentAttention>(&operation)) {
    place(latent, full_width_, width(latent->latent) + width(latent->rotated_key));
  } else if (const auto* net = std::get_if<op::DeltaNet>(&operation)) {
    const std::size_t history = net->convolution.rows() * (net->convolution.columns() - 1);
    place(net, state_floats_, history + std::size_t{1} * net->shape.key_size * net->shape.value_width());
  }
}

double Interpreter::element(const std::optional<Weight>& vector, std::size_t index) const {
  return vector ? values_of(*vector)[index] : 0;
}

void Interpreter::compute(ValueId value, Token& token) const {
  token.values[value] = std::visit([&](const auto& op) { return evaluate(op, token); }, program_.operations[value]);
}

void Interpreter::encode(const Source& source, KvCache& cache) const {
  std::vector<Token> tokens(source.tokens.size());
  for (int i = 0; i < std::ssize(tokens); ++i) {
    tokens[i] = {source.tokens[i], i, std::vector<Row>(program_.values.size()), nullptr, nullptr, tokens};
  }
  for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
    const auto* attention = std::get_if<op::Attention>(&program_.operations[value]);
    for (Token& token : tokens) {
      if (is_source(value)) {
        compute(value, token);
      } else if (attention != nullptr && is_source(attention->key)) {
        store(*attention, token, cache.full.row(source.pages, token.position));
      }
    }
  }
}

std::vector<Row> Interpreter::trace(const Span& span, int offset, KvCache& cache, std::span<const float> input) const {
  const bool picked = std::ranges::count(span.picks, offset, &Pick::offset) > 0;
  Token token{span.tokens[offset], span.position + offset, std::vector<Row>(program_.values.size()), &span, &cache};
  token.input = input;
  for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
    const Rows rows = program_.values[value].rows;
    if (rows == Rows::kTokens || (rows == Rows::kPicked && picked)) compute(value, token);
  }
  for (const Snapshot& snapshot : span.snapshots) {
    if (snapshot.offset == offset) cache.states.copy(std::array{PageCopy{span.state, snapshot.state}});
  }
  return std::move(token.values);
}

Row Interpreter::evaluate(const op::Embed& op, const Token& token) const {
  const std::size_t index =
      op.index == op::Embed::Index::kToken ? token.id : token.position_id.value_or(token.position);
  const auto row = values_of(op.table).subspan(index * op.table.columns(), op.table.columns());
  Row x(row.begin(), row.end());
  for (float& value : x) value *= op.scale;
  return x;
}

Row Interpreter::evaluate(const op::Input& op, const Token& token) {
  const std::span<const float> columns = token.input.subspan(op.first_column, op.width);
  return {columns.begin(), columns.end()};
}

Row Interpreter::evaluate(const op::Norm& op, const Token& token) const {
  Row row = token.values[op.input];
  const auto gain = values_of(op.gain);
  const auto width = static_cast<double>(gain.size());
  for (std::size_t first = 0; first < row.size(); first += gain.size()) {
    const std::span<float> x = std::span(row).subspan(first, gain.size());
    const double mean = op.kind == op::Norm::Kind::kLayer ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
    double squares = 0;
    for (const float value : x) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / width + op.epsilon);
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = static_cast<float>((x[i] - mean) / deviation * gain[i] + element(op.bias, i));
    }
  }
  return row;
}

Row Interpreter::project(std::span<const float> x, const Weight& weight, const std::optional<Weight>& bias) const {
  const auto values = values_of(weight);
  Row y(weight.rows());
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = static_cast<float>(dot(x, values.subspan(i * x.size(), x.size())) + element(bias, i));
  }
  return y;
}

Row Interpreter::evaluate(const op::Linear& op, const Token& token) const {
  return project(token.values[op.input], op.weight, op.bias);
}

Row Interpreter::evaluate(const op::HeadLinear& op, const Token& token) const {
  std::span<const float> rest = token.values[op.input];
  Row y;
  for (const Weight& weight : op.weights) {
    const Row head = project(rest.first(weight.columns()), weight, std::nullopt);
    y.insert(y.end(), head.begin(), head.end());
    rest = rest.subspan(weight.columns());
  }
  return y;
}

Row Interpreter::evaluate(const op::Scale& op, const Token& token) const {
  Row x = token.values[op.input];
  for (float& value : x) value *= op.factor;
  return x;
}

Row Interpreter::evaluate(const op::Slice& op, const Token& token) const {
  const Row& input = token.values[op.input];
  Row x(input.begin() + op.first, input.begin() + op.first + op.width);
  if (op.columns) {
    const std::vector<float> columns = op.columns->to_floats();
    for (int i = 0; i < op.width; ++i) x[i] = input[static_cast<std::size_t>(columns[i])];
  }
  if (op.factors) {
    const std::vector<float> factors = op.factors->to_floats();
    for (int i = 0; i < op.width; ++i) x[i] *= factors[i];
  }
  return x;
}

Row Interpreter::evaluate(const op::Activate& op, const Token& token) const {
  Row x = token.values[op.input];
  for (float& value : x) value = static_cast<float>(activate(op.function, value));
  return x;
}

Row Interpreter::evaluate(const op::Add& op, const Token& token) const {
  return combine(token.values[op.left], token.values[op.right], std::plus{});
}

Row Interpreter::evaluate(const op::Multiply& op, const Token& token) const {
  return combine(token.values[op.left], token.values[op.right], std::multiplies{});
}

Row Interpreter::evaluate(const op::Rotary& op, const Token& token) const {
  Row x = token.values[op.input];
  const std::vector<float>& frequencies = op.rotation.frequencies_for(token.span->is_long);
  const std::size_t pairs = frequencies.size();
  const bool adjacent = op.pairing == op::Rotary::Pairing::kAdjacent;
  for (std::size_t i = 0; i < pairs; ++i) {
    const double angle = static_cast<float>(token.position) * frequencies[i];
    const double cosine = std::cos(angle) * op.rotation.magnitude;
    const double sine = std::sin(angle) * op.rotation.magnitude;
    for (std::size_t head = 0; head < x.size(); head += op.head_size) {
      float& a = x[head + (adjacent ? 2 * i : i)];
      float& b = x[head + (adjacent ? 2 * i + 1 : i + pairs)];
      const double turned_a = a * cosine - b * sine;
      b = static_cast<float>(b * cosine + a * sine);
      a = static_cast<float>(turned_a);
    }
  }
  return x;
}

Row Interpreter::evaluate(const op::PickRows& op, const Token& token) const { return token.values[op.input]; }

}  // namespace unspool::reference
