#include "backend/reference/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

#include "backend/quant/quantiser.h"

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

/// Each weight becomes its code times its group's scale.
void quantise_row(std::span<float> row, int bits, const std::vector<float>& importance) {
  const std::size_t size = group_size(bits);
  for (std::size_t first = 0; first < row.size(); first += size) {
    const std::span<float> weights = row.subspan(first, std::min(size, row.size() - first));
    std::array<float, group_size(8)> padded{};
    std::ranges::copy(weights, padded.begin());
    const float scale = choose_scale(padded.data(), bits, importance.empty() ? nullptr : &importance[first]);
    for (float& weight : weights) weight = static_cast<float>(code_of(weight, scale, bits)) * scale;
  }
}

template <class Function>
Row combine(Row left, const Row& right, Function function) {
  std::ranges::transform(left, right, left.begin(), function);
  return left;
}

}  // namespace

Interpreter::Interpreter(Program program, std::optional<DType> matrix_type, std::optional<Quantisation> quantisation)
    : program_(std::move(program)) {
  const Plan plan = quantisation ? fuse(program_) : Plan{};
  const auto load_matrix = [&](const Weight& matrix) {
    const int bits = code_bits(plan, matrix, quantisation);
    load(matrix, bits == 0 ? matrix_type.value_or(DType::kF32) : DType::kF32);
    if (bits == 0) return;
    const std::span<float> values = weights_.at(matrix.identity());
    const std::optional<Weight> columns = column_importance(plan, matrix);
    const std::vector<float> importance = columns ? columns->to_floats() : std::vector<float>{};
    for (std::int64_t row = 0; row < matrix.rows(); ++row) {
      quantise_row(values.subspan(row * matrix.columns(), matrix.columns()), bits, importance);
    }
  };
  // A sequence's pages and a source's have the same width, and each holds only its own kind of attention.
  std::size_t sequence_width = 0;
  std::size_t source_width = 0;
  for (const Operation& operation : program_.operations) {
    if (const auto* embed = std::get_if<op::Embed>(&operation)) {
      load_matrix(embed->table);
    } else if (const auto* norm = std::get_if<op::Norm>(&operation)) {
      load(norm->gain, DType::kF32);
      if (norm->bias) load(*norm->bias, DType::kF32);
    } else if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      load_matrix(linear->weight);
      if (linear->bias) load(*linear->bias, DType::kF32);
    } else if (const auto* attention = std::get_if<op::Attention>(&operation)) {
      if (attention->locality.distance_bias) load(*attention->locality.distance_bias, DType::kF32);
      if (is_source(attention->query)) continue;
      std::size_t& width = is_source(attention->key) ? source_width : sequence_width;
      cache_offsets_[attention] = width;
      width += std::size_t{2} * attention->shape.kv_heads * attention->shape.head_size;
    }
  }
  cache_width_ = std::max(sequence_width, source_width);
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
        store(*attention, token, cache.row(source.pages, token.position));
      }
    }
  }
}

Row Interpreter::run(const Span& span, int offset, KvCache& cache) const {
  const bool picked = std::ranges::count(span.picks, offset, &Pick::offset) > 0;
  Token token{span.tokens[offset], span.position + offset, std::vector<Row>(program_.values.size()), &span, &cache};
  for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
    const Rows rows = program_.values[value].rows;
    if (rows == Rows::kTokens || (rows == Rows::kPicked && picked)) compute(value, token);
  }
  return std::move(token.values.back());
}

Row Interpreter::evaluate(const op::Embed& op, const Token& token) const {
  const std::size_t index = op.index == op::Embed::Index::kToken ? token.id : token.position;
  const auto row = values_of(op.table).subspan(index * op.table.columns(), op.table.columns());
  Row x(row.begin(), row.end());
  for (float& value : x) value *= op.scale;
  return x;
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

Row Interpreter::evaluate(const op::Linear& op, const Token& token) const {
  const Row& x = token.values[op.input];
  const auto weight = values_of(op.weight);
  Row y(op.weight.rows());
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = static_cast<float>(dot(x, weight.subspan(i * x.size(), x.size())) + element(op.bias, i));
  }
  return y;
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

void Interpreter::store(const op::Attention& op, const Token& token, std::span<float> cache_row) const {
  const auto after_key = std::ranges::copy(token.values[op.key], cache_row.subspan(cache_offsets_.at(&op)).begin()).out;
  std::ranges::copy(token.values[op.value], after_key);
}

std::vector<Interpreter::Entry> Interpreter::visible_entries(const op::Attention& op, const Token& token) const {
  std::vector<Entry> entries;
  if (is_source(op.query)) {
    for (const Token& other : token.source)
      entries.push_back({other.position, other.values[op.key], other.values[op.value]});
    return entries;
  }
  const bool cross = is_source(op.key);
  const int end = cross ? token.span->source_length : token.position + 1;
  const int begin = !cross && op.locality.window > 0 ? std::max(0, end - op.locality.window) : 0;
  const std::size_t offset = cache_offsets_.at(&op);
  const std::size_t width = program_.values[op.key].width;
  for (int position = begin; position < end; ++position) {
    const auto row = token.cache->row(cross ? token.span->source_pages : token.span->pages, position);
    entries.push_back({position, row.subspan(offset, width), row.subspan(offset + width, width)});
  }
  return entries;
}

double Interpreter::distance_bias(const op::Attention& op, int head, int distance) const {
  if (!op.locality.distance_bias) return 0;
  const auto reach = static_cast<int>(op.locality.distance_bias->rows() / 2);
  return values_of(*op.locality.distance_bias)[(reach + std::clamp(distance, -reach, reach)) * op.shape.heads + head];
}

Row Interpreter::evaluate(const op::Attention& op, const Token& token) const {
  if (!is_source(op.key)) store(op, token, token.cache->row(token.span->pages, token.position));
  const std::vector<Entry> entries = visible_entries(op, token);
  const std::size_t head_size = op.shape.head_size;

  Row output;
  std::vector<double> weights(entries.size());
  for (int head = 0; head < op.shape.heads; ++head) {
    const auto query = std::span(token.values[op.query]).subspan(head * head_size, head_size);
    const std::size_t kv_head = head / (op.shape.heads / op.shape.kv_heads) * head_size;
    for (std::size_t j = 0; j < entries.size(); ++j) {
      weights[j] = dot(query, entries[j].key.subspan(kv_head)) * op.shape.scale +
                   distance_bias(op, head, entries[j].position - token.position);
    }
    softmax(weights);
    std::vector<double> mixed(head_size);
    for (std::size_t j = 0; j < entries.size(); ++j) {
      for (std::size_t i = 0; i < head_size; ++i) mixed[i] += weights[j] * entries[j].value[kv_head + i];
    }
    for (const double sum : mixed) output.push_back(static_cast<float>(sum));
  }
  return output;
}

Row Interpreter::evaluate(const op::PickRows& op, const Token& token) const { return token.values[op.input]; }

}  // namespace unspool::reference
