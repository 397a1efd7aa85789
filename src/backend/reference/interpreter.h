#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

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
  Interpreter(Program program, std::optional<DType> matrix_type, std::optional<Quantisation> quantisation = {});

  std::size_t weight_bytes() const;
  /// How many floats the KV cache holds for each position.
  std::size_t cache_width() const { return cache_width_; }

  /// Writes to the source's pages what cross-attention reads.
  void encode(const Source& source, KvCache& cache) const;
  /// Adds one of a span's tokens to the KV cache. Returns its logits if it is picked.
  Row run(const Span& span, int offset, KvCache& cache) const;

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
  };

  /// What one position offers to an attention, for all heads.
  struct Entry {
    int position = 0;
    std::span<const float> key;
    std::span<const float> value;
  };

  bool is_source(ValueId value) const { return program_.values[value].rows == Rows::kSource; }
  void compute(ValueId value, Token& token) const;
  void store(const op::Attention& op, const Token& token, std::span<float> cache_row) const;
  std::vector<Entry> visible_entries(const op::Attention& op, const Token& token) const;
  double distance_bias(const op::Attention& op, int head, int distance) const;
  void load(const Weight& weight, DType type);
  std::span<const float> values_of(const Weight& weight) const { return weights_.at(weight.identity()); }
  double element(const std::optional<Weight>& vector, std::size_t index) const;

  Row evaluate(const op::Embed& op, const Token& token) const;
  Row evaluate(const op::Norm& op, const Token& token) const;
  Row evaluate(const op::Linear& op, const Token& token) const;
  Row evaluate(const op::Activate& op, const Token& token) const;
  Row evaluate(const op::Add& op, const Token& token) const;
  Row evaluate(const op::Multiply& op, const Token& token) const;
  Row evaluate(const op::Rotary& op, const Token& token) const;
  Row evaluate(const op::Attention& op, const Token& token) const;
  Row evaluate(const op::PickRows& op, const Token& token) const;

  Program program_;
  std::map<const void*, std::vector<float>> weights_;
  /// Where each attention's key, and then its value, lies in a row of the KV cache.
  std::map<const op::Attention*, std::size_t> cache_offsets_;
  std::size_t cache_width_ = 0;
};

}  // namespace unspool::reference
