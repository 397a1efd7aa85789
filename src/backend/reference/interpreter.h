#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/cache_groups.h"
#include "backend/pooling.h"
#include "backend/quant/quantisation.h"
#include "backend/reference/kv_cache.h"
#include "backend/step.h"
#include "program/program.h"

namespace unspool::reference {

using Row = std::vector<float>;

/// Runs a program on one token at a time, so that no token's result can depend on how a step was put together.
class Interpreter {
 public:
  /// Reads every weight, and quantises the matrices, or else rounds them to `matrix_type`, where those are set.
  Interpreter(Program program, const CacheGroups& groups, std::optional<DType> matrix_type,
              std::optional<Quantisation> quantisation);

  std::size_t weight_bytes() const;
  /// How many floats each cache group holds in a page or a state.
  std::size_t page_floats() const { return kPageTokens * std::max(full_width_, source_width_); }
  std::size_t window_page_floats() const { return kPageTokens * window_width_; }
  std::size_t state_floats() const { return state_floats_; }

  /// Writes to the source's pages what cross-attention reads.
  void encode(const Source& source, KvCache& cache) const;
  /// Adds one of a span's tokens to the KV cache, and returns its row of every value. The last is its logits if it is
  /// picked.
  std::vector<Row> trace(const Span& span, int offset, KvCache& cache, std::span<const float> input = {}) const;
  const Outputs& outputs() const { return program_.outputs; }
  /// The output of a pooled program.
  Row pool(const Text& text) const;

 private:
  struct Token {
    TokenId id = 0;
    int position = 0;
    /// Its row of each value so far.
    std::vector<Row> values;
    /// A decoder's token has these two, and an encoder's has all the tokens of its source.
    const Span* span = nullptr;
    KvCache* cache = nullptr;
    std::span<const Token> source;
    /// Set for a token of a Text, whose `source` is that whole text.
    std::optional<int> position_id;
    /// Its row of Step::inputs.
    std::span<const float> input;
  };

  /// What one position offers to an attention, for all heads.
  struct Entry {
    int position = 0;
    std::span<const float> key;
    std::span<const float> value;
  };

  bool is_source(ValueId value) const { return program_.values[value].rows == Rows::kSource; }
  void compute(ValueId value, Token& token) const;
  void place_in_cache(const Operation& operation);

  // In weights.cpp.
  void load_weights(std::optional<DType> matrix_type, std::optional<Quantisation> quantisation);
  void load(const Weight& weight, DType type);

  // In attention.cpp.
  std::span<float> cache_row(const op::Attention& op, const Token& token, int position) const;
  void store(const op::Attention& op, const Token& token, std::span<float> cache_row) const;
  std::vector<Entry> visible_entries(const op::Attention& op, const Token& token) const;
  double distance_bias(const op::Attention& op, int head, int distance) const;
  Row attend(const op::Attention& op, const Row& queries, const Token& token) const;

  // In experts.cpp: the experts that a token meets, with their weights.
  std::vector<std::pair<int, double>> route(const Routing& routing, const Row& logits) const;

  Row project(std::span<const float> x, const Weight& weight, const std::optional<Weight>& bias) const;
  std::span<const float> values_of(const Weight& weight) const { return weights_.at(weight.identity()); }
  double element(const std::optional<Weight>& vector, std::size_t index) const;

  Row evaluate(const op::Embed& op, const Token& token) const;
  static Row evaluate(const op::Input& op, const Token& token);
  Row evaluate(const op::Norm& op, const Token& token) const;
  Row evaluate(const op::Linear& op, const Token& token) const;
  Row evaluate(const op::Activate& op, const Token& token) const;
  Row evaluate(const op::Add& op, const Token& token) const;
  Row evaluate(const op::Multiply& op, const Token& token) const;
  Row evaluate(const op::Scale& op, const Token& token) const;
  Row evaluate(const op::Slice& op, const Token& token) const;
  Row evaluate(const op::HeadLinear& op, const Token& token) const;
  Row evaluate(const op::Experts& op, const Token& token) const;
  Row evaluate(const op::DeltaNet& op, const Token& token) const;
  Row evaluate(const op::SharedAttention& op, const Token& token) const;
  Row evaluate(const op::LatentAttention& op, const Token& token) const;
  Row evaluate(const op::Rotary& op, const Token& token) const;
  Row evaluate(const op::Attention& op, const Token& token) const;
  Row evaluate(const op::PickRows& op, const Token& token) const;
  Row evaluate(const op::Pool& op, const Token& token) const;

  Program program_;
  std::map<const void*, std::vector<float>> weights_;
  CacheGroups groups_;
  /// Where each operation's part starts, in a row of its group's pages or in a state.
  std::map<const void*, std::size_t> cache_offsets_;
  /// A source has pages of the full group too, which hold only the cross-attentions.
  std::size_t full_width_ = 0;
  std::size_t source_width_ = 0;
  std::size_t window_width_ = 0;
  std::size_t state_floats_ = 0;
};

}  // namespace unspool::reference
