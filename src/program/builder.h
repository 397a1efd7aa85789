#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace unspool {

struct Normalization {
  op::Norm::Kind kind;
  Weight gain;
  std::optional<Weight> bias;
  float epsilon;
};

struct RotaryEmbedding {
  int head_size = 0;
  op::Rotary::Pairing pairing = op::Rotary::Pairing::kHalves;
  Rotation rotation;
};

/// As in Program.
struct ProgramTraits {
  int max_context = 0;
  bool fits_f16 = false;
  int usual_context = 0;
  int short_context = 0;
};

/// If the reader's codes have an order of their own, takes it in that order, and returns the rows to gather from all
/// that makes its input, value by value. That costs no work at run time. Otherwise returns none.
std::vector<std::int64_t> take_in_code_order(Projection& reader);

/// Appends an operation for each call and returns its value. Operands that do not fit throw Error, naming the
/// operation and the sizes. The operations are described in program.h.
class ProgramBuilder {
 public:
  ProgramBuilder() = default;
  /// Goes on from a program's hidden states, for every token, and drops all that follows them.
  static ProgramBuilder from_hidden(const Program& program);
  ValueId last() const { return static_cast<ValueId>(program_.values.size()) - 1; }
  int width_of(ValueId value) const { return shape_of("width_of", value).width; }

  /// `rows` is kSource for an encoder, whose tokens must then be the program's first value.
  ValueId embed_tokens(const Weight& table, Rows rows = Rows::kTokens, float scale = 1);
  ValueId embed_positions(const Weight& table, Rows rows = Rows::kTokens);
  /// The next columns of Step::inputs.
  ValueId input(int width);
  /// Adds a value to Outputs::exported.
  void export_value(ValueId value);
  ValueId norm(ValueId input, const Normalization& normalization);
  /// Normalises each head by itself. A head is as long as the gain.
  ValueId norm_heads(ValueId input, const Normalization& normalization);
  /// Where the weight's codes have an order of their own, the input is gathered in that order first.
  ValueId linear(ValueId input, const Projection& projection);
  ValueId activate(ValueId input, Activation function);
  ValueId add(ValueId left, ValueId right);
  ValueId multiply(ValueId left, ValueId right);
  /// A factor of 1 adds no operation.
  ValueId scale(ValueId input, float factor);
  ValueId scale_columns(ValueId input, const Weight& factors);
  ValueId slice(ValueId input, int first, int width);
  ValueId head_linear(ValueId input, std::vector<Weight> weights);
  ValueId experts(op::Experts experts);
  ValueId delta_net(const op::DeltaNet& net);
  ValueId rotary(ValueId input, const RotaryEmbedding& embedding);
  /// The operands' rows make it a decoder's self-attention, an encoder's, or a cross-attention. Only the first takes a
  /// window, and the last takes no locality.
  ValueId attention(ValueId query, ValueId key, ValueId value, const AttentionShape& shape,
                    const Locality& locality = {});
  ValueId shared_attention(ValueId query, ValueId owner);
  ValueId latent_attention(const op::LatentAttention& attention);
  ValueId pick_rows(ValueId input);
  ValueId pool(ValueId input, std::vector<op::Pool::Mode> modes);

  /// `logits` must be the last value made, and have picked rows.
  Program finish(ValueId logits, const ProgramTraits& traits) const;
  /// For an encoder alone, whose last value is its hidden states.
  Program finish_hidden(const ProgramTraits& traits) const;
  /// After from_hidden(), whose traits it keeps. The last value must be pooled.
  Program finish_pooled() const;

 private:
  Program with_traits(const ProgramTraits& traits) const;
  ValueId embed(const op::Embed& embed, Rows rows);
  /// Products with the same input and order share the result, so that they still fuse.
  ValueId gather_for(ValueId input, const Weight& weight);
  ValueId append(Operation operation, Rows rows, std::int64_t width);
  ValueShape shape_of(std::string_view operation, ValueId value) const;
  /// The width of a value that must have one row for each token.
  int token_width(std::string_view operation, ValueId value) const;
  ValueShape common_shape(std::string_view operation, ValueId left, ValueId right) const;
  void count(const Weight& matrix);

  struct Gather {
    ValueId input;
    Weight reader;
    ValueId output;
  };

  Program program_;
  std::vector<Gather> gathers_;
  /// How many numbers the matrices hold, for each DType.
  std::array<std::int64_t, 3> numbers_by_type_{};
};

}  // namespace unspool
