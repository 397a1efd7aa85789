// The interpreter's attentions.

#include <algorithm>

#include "backend/backend.h"
#include "backend/reference/functions.h"
#include "backend/reference/interpreter.h"
#include "base/quant/e4m3.h"

namespace unspool::reference {

std::span<float> Interpreter::cache_row(const op::Attention& op, const Token& token, int position) const {
  if (is_source(op.key)) return token.cache->full.row(token.span->source_pages, position);
  if (groups_.is_windowed(op.locality.window)) return token.cache->window.row(token.span->window_pages, position);
  return token.cache->full.row(token.span->pages, position);
}

void Interpreter::store(const op::Attention& op, const Token& token, std::span<float> row) const {
  const bool rounds = token.cache != nullptr && token.cache->is_fp8 && caches_in_fp8(op.shape.head_size, false);
  const auto kept = [rounds](float value) { return rounds ? quant::e4m3_value(quant::e4m3_code(value)) : value; };
  const auto after_key =
      std::ranges::transform(token.values[op.key], row.subspan(cache_offsets_.at(&op)).begin(), kept).out;
  std::ranges::transform(token.values[op.value], after_key, kept);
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
    const auto row = cache_row(op, token, position);
    entries.push_back({position, row.subspan(offset, width), row.subspan(offset + width, width)});
  }
  return entries;
}

double Interpreter::distance_bias(const op::Attention& op, int head, int distance) const {
  if (!op.locality.distance_bias) return 0;
  const auto reach = static_cast<int>(op.locality.distance_bias->rows() / 2);
  return values_of(*op.locality.distance_bias)[(reach + std::clamp(distance, -reach, reach)) * op.shape.heads + head];
}

Row Interpreter::attend(const op::Attention& op, const Row& queries, const Token& token) const {
  const std::vector<Entry> entries = visible_entries(op, token);
  const std::size_t head_size = op.shape.head_size;

  Row output;
  std::vector<double> weights(entries.size() + (op.locality.sinks ? 1 : 0));
  for (int head = 0; head < op.shape.heads; ++head) {
    if (op.locality.sinks) weights.back() = element(op.locality.sinks, head);
    const auto query = std::span(queries).subspan(head * head_size, head_size);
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

Row Interpreter::evaluate(const op::Attention& op, const Token& token) const {
  if (!is_source(op.key)) store(op, token, cache_row(op, token, token.position));
  return attend(op, token.values[op.query], token);
}

Row Interpreter::evaluate(const op::SharedAttention& op, const Token& token) const {
  return attend(std::get<op::Attention>(program_.operations[op.owner]), token.values[op.input], token);
}

Row Interpreter::evaluate(const op::LatentAttention& op, const Token& token) const {
  const Row& latent = token.values[op.latent];
  const Row& rotated = token.values[op.rotated_key];
  const auto entry = [&](int position) {
    return token.cache->full.row(token.span->pages, position).subspan(cache_offsets_.at(&op));
  };
  std::ranges::copy(rotated, std::ranges::copy(latent, entry(token.position).begin()).out);

  Row output;
  std::vector<double> weights(token.position + 1);
  for (int head = 0; head < op.heads; ++head) {
    const auto query = std::span(token.values[op.query]).subspan(head * latent.size(), latent.size());
    const auto turned = std::span(token.values[op.rotated_query]).subspan(head * rotated.size(), rotated.size());
    for (int j = 0; j <= token.position; ++j) {
      weights[j] = (dot(query, entry(j)) + dot(turned, entry(j).subspan(latent.size()))) * op.scale;
    }
    softmax(weights);
    std::vector<double> mixed(latent.size());
    for (int j = 0; j <= token.position; ++j) {
      const std::span<const float> value = entry(j);
      for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] += weights[j] * value[i];
    }
    for (const double sum : mixed) output.push_back(static_cast<float>(sum));
  }
  return output;
}

}  // namespace unspool::reference
