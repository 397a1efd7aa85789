// Pooled programs: the interpreter's part, and the back end around it.

#include <cmath>
#include <deque>
#include <numeric>

#include "backend/reference/interpreter.h"
#include "backend/reference/reference_backend.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::reference {
namespace {

/// `column` starts with the token at `first_position`.
double pool_column(op::Pool::Mode mode, const std::vector<double>& column, int first_position) {
  using enum op::Pool::Mode;
  if (mode == kFirst) return column.front();
  if (mode == kLast) return column.back();
  if (mode == kMax) return std::ranges::max(column);
  double sum = 0;
  double weights = 0;
  for (int i = 0; i < std::ssize(column); ++i) {
    const double weight = mode == kWeightedMean ? first_position + i + 1 : 1;
    sum += weight * column[i];
    weights += weight;
  }
  return sum / (mode == kRootMean ? std::sqrt(weights) : weights);
}

class ReferencePooling final : public PoolingBackend {
 public:
  ReferencePooling(const Program& program, const BackendOptions& options)
      : limits_(program, options),
        interpreter_(program, CacheGroups(program, options.context), options.dtype, options.quantisation),
        capacity_(PoolingCapacity::of(options, /*tokens=*/256, /*steps_in_flight=*/2)),
        info_{.device = "cpu",
              .detail = "1 thread",
              .tier = "reference",
              .dtype = options.dtype.value_or(program.stored_type),
              .weight_bytes = interpreter_.weight_bytes()} {}

  const PoolingCapacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  void submit(Texts texts) override {
    if (std::ssize(finished_) == capacity_.steps_in_flight) fail("submit: too many steps are in flight");
    limits_.check(texts, capacity_);
    std::vector<float>& rows = finished_.emplace_back();
    for (const Text* text : texts) std::ranges::copy(interpreter_.pool(*text), std::back_inserter(rows));
  }

  std::vector<float> collect() override {
    if (finished_.empty()) fail("collect: no step is in flight");
    std::vector<float> rows = std::move(finished_.front());
    finished_.pop_front();
    return rows;
  }

 private:
  TextLimits limits_;
  Interpreter interpreter_;
  PoolingCapacity capacity_;
  BackendInfo info_;
  std::deque<std::vector<float>> finished_;
};

}  // namespace

/// The first token that is pooled holds the pooled values.
Row Interpreter::pool(const Text& text) const {
  Span span{.pages = std::vector<int>(ceil_div(text.length(), kPageTokens)),
            .is_long = program_.short_context > 0 && text.length() > program_.short_context};
  std::iota(span.pages.begin(), span.pages.end(), 0);
  KvCache cache{{static_cast<int>(span.pages.size()), page_floats()}, {0, 0}, {0, 0}};
  std::vector<Token> tokens(text.length());
  for (int i = 0; i < text.length(); ++i) {
    tokens[i] = {text.tokens[i],     i, std::vector<Row>(program_.values.size()), &span, &cache, tokens,
                 text.position_id(i)};
  }
  for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
    for (Token& token : tokens) {
      if (program_.values[value].rows != Rows::kPicked || token.position == text.first_pooled) compute(value, token);
    }
  }
  return tokens[text.first_pooled].values.back();
}

Row Interpreter::evaluate(const op::Pool& op, const Token& token) const {
  Row pooled;
  for (const op::Pool::Mode mode : op.modes) {
    for (int i = 0; i < program_.values[op.input].width; ++i) {
      std::vector<double> column;
      for (const Token& each : token.source.subspan(token.position)) column.push_back(each.values[op.input][i]);
      pooled.push_back(static_cast<float>(pool_column(mode, column, token.position)));
    }
  }
  return pooled;
}

std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options) {
  return std::make_unique<ReferencePooling>(program, options);
}

}  // namespace unspool::reference
