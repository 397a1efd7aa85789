#include "backend/reference/interpreter.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

namespace unspool::reference {
namespace {

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

double activate(Activation function, double x) {
  switch (function) {
    case Activation::kRelu: return x < 0 ? 0 : x;
    case Activation::kGelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kSilu: break;
  }
  return x / (1 + std::exp(-x));
}

void softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) {
    score = std::exp(score - largest);
    sum += score;
  }
  for (double& score : scores) score /= sum;
}

template <class Function>
Row combine(Row left, const Row& right, Function function) {
  std::ranges::transform(left, right, left.begin(), function);
  return left;
}

}  // namespace

Interpreter::Interpreter(Program program, std::optional<DType> matrix_type)
    : program_(std::move(program)), values_(program_.values.size()) {
  const DType type = matrix_type.value_or(DType::kF32);
  for (const Operation& operation : program_.operations) {
    if (const auto* embed = std::get_if<op::Embed>(&operation)) {
      load(embed->table, type);
    } else if (const auto* norm = std::get_if<op::Norm>(&operation)) {
      load(norm->gain, DType::kF32);
      if (norm->bias) load(*norm->bias, DType::kF32);
    } else if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      load(linear->weight, type);
      if (linear->bias) load(*linear->bias, DType::kF32);
    } else if (const auto* attention = std::get_if<op::Attention>(&operation)) {
      cache_offsets_[attention] = cache_width_;
      cache_width_ += std::size_t{2} * attention->shape.kv_heads * attention->shape.head_size;
    }
  }
}

void Interpreter::load(const Weight& weight, DType type) {
  std::vector<float>& values = weights_[weight.identity()];
  values.resize(weight.rows() * weight.columns());
  std::vector<std::byte> rounded(values.size() * size_of(type));
  weight.read_rows(0, weight.rows(), type, rounded.data());
  weight.drop_pages();
  convert(rounded.data(), type, values.data(), DType::kF32, values.size());
}

std::size_t Interpreter::weight_bytes() const {
  std::size_t count = 0;
  for (const auto& [identity, values] : weights_) count += values.size();
  return count * sizeof(float);
}

double Interpreter::element(const std::optional<Weight>& vector, std::size_t index) const {
  return vector ? values_of(*vector)[index] : 0;
}

Row Interpreter::run(const Token& token) {
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const bool skipped = program_.values[i].rows == Rows::kPicked && !token.picked;
    values_[i] =
        skipped ? Row() : std::visit([&](const auto& op) { return evaluate(op, token); }, program_.operations[i]);
  }
  return values_.back();
}

Row Interpreter::evaluate(const op::Embed& op, const Token& token) const {
  const std::size_t index = op.index == op::Embed::Index::kToken ? token.id : token.position;
  const auto row = values_of(op.table).subspan(index * op.table.columns(), op.table.columns());
  return {row.begin(), row.end()};
}

Row Interpreter::evaluate(const op::Norm& op, const Token& /*token*/) const {
  Row x = values_[op.input];
  const auto width = static_cast<double>(x.size());
  const double mean = op.kind == op::Norm::Kind::kLayer ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
  double squares = 0;
  for (const float value : x) squares += (value - mean) * (value - mean);
  const double deviation = std::sqrt(squares / width + op.epsilon);
  const auto gain = values_of(op.gain);
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = static_cast<float>((x[i] - mean) / deviation * gain[i] + element(op.bias, i));
  }
  return x;
}

Row Interpreter::evaluate(const op::Linear& op, const Token& /*token*/) const {
  const Row& x = values_[op.input];
  const auto weight = values_of(op.weight);
  Row y(op.weight.rows());
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = static_cast<float>(dot(x, weight.subspan(i * x.size(), x.size())) + element(op.bias, i));
  }
  return y;
}

Row Interpreter::evaluate(const op::Activate& op, const Token& /*token*/) const {
  Row x = values_[op.input];
  for (float& value : x) value = static_cast<float>(activate(op.function, value));
  return x;
}

Row Interpreter::evaluate(const op::Add& op, const Token& /*token*/) const {
  return combine(values_[op.left], values_[op.right], std::plus{});
}

Row Interpreter::evaluate(const op::Multiply& op, const Token& /*token*/) const {
  return combine(values_[op.left], values_[op.right], std::multiplies{});
}

Row Interpreter::evaluate(const op::Rotary& op, const Token& token) const {
  Row x = values_[op.input];
  const std::size_t pairs = op.rotation.frequencies.size();
  const bool adjacent = op.pairing == op::Rotary::Pairing::kAdjacent;
  for (std::size_t i = 0; i < pairs; ++i) {
    const double angle = static_cast<float>(token.position) * op.rotation.frequencies[i];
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

Row Interpreter::evaluate(const op::Attention& op, const Token& token) const {
  const std::size_t head_size = op.shape.head_size;
  const std::size_t keys = cache_offsets_.at(&op);
  const std::size_t values = keys + op.shape.kv_heads * head_size;
  const auto cached = [&](int position, std::size_t at) { return token.cache.row(token.span, position).subspan(at); };
  std::ranges::copy(values_[op.key], cached(token.position, keys).begin());
  std::ranges::copy(values_[op.value], cached(token.position, values).begin());

  Row output;
  for (int head = 0; head < op.shape.heads; ++head) {
    const auto query = std::span(values_[op.query]).subspan(head * head_size, head_size);
    const std::size_t kv_head = head / (op.shape.heads / op.shape.kv_heads) * head_size;
    std::vector<double> weights(token.position + 1);
    for (int past = 0; past <= token.position; ++past) {
      weights[past] = dot(query, cached(past, keys + kv_head)) * op.shape.scale;
    }
    softmax(weights);
    std::vector<double> mixed(head_size);
    for (int past = 0; past <= token.position; ++past) {
      const auto value = cached(past, values + kv_head);
      for (std::size_t i = 0; i < head_size; ++i) mixed[i] += weights[past] * value[i];
    }
    for (const double sum : mixed) output.push_back(static_cast<float>(sum));
  }
  return output;
}

Row Interpreter::evaluate(const op::PickRows& op, const Token& /*token*/) const { return values_[op.input]; }

}  // namespace unspool::reference
