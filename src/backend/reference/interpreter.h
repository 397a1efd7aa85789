#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/reference/paged_cache.h"
#include "backend/step.h"
#include "program/program.h"

namespace unspool::reference {

using Row = std::vector<float>;

/// Runs a program on one token at a time, so that no token's result can depend on how a step was put together.
class Interpreter {
 public:
  /// Reads every weight, and rounds the matrices to `matrix_type` where that is set.
  Interpreter(Program program, std::optional<DType> matrix_type);

  std::size_t weight_bytes() const;
  /// How many floats the cache holds for each position.
  std::size_t cache_width() const { return cache_width_; }

  struct Token {
    TokenId id = 0;
    int position = 0;
    const Span& span;
    PagedCache& cache;
    bool picked = false;
  };

  /// Adds the token to the cache. Returns its logits if it is picked.
  Row run(const Token& token);

 private:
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
  /// Where each attention's key, and then its value, lies in a row of the cache.
  std::map<const op::Attention*, std::size_t> cache_offsets_;
  std::size_t cache_width_ = 0;
  /// The current token's row of each value.
  std::vector<Row> values_;
};

}  // namespace unspool::reference
