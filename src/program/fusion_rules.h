#pragma once

#include <optional>
#include <vector>

#include "program/plan.h"

namespace unspool {

/// Finds the stage that ends in a given operation. A stage takes in an earlier operation only if nothing else reads it.
/// Where no rule fits, the operation gets its plain stage.
class FusionRules {
 public:
  explicit FusionRules(const Program& program);

  /// The stage that makes this value, with operands that name the program's values.
  fused::Stage stage_for(ValueId value) const;
  /// The stage that writes the keys and values which this value's stage reads, if it needs one.
  std::optional<fused::Stage> cache_writer_for(ValueId value, const fused::Stage& stage) const;

 private:
  /// A projection, and the norm and the rotation that follow it if there are any.
  struct Heads {
    const op::Linear* linear = nullptr;
    const op::Norm* norm = nullptr;
    const op::Rotary* rotary = nullptr;
  };

  /// The operation that makes this value, if it is an Op and has one reader.
  template <class Op>
  const Op* sole(ValueId value) const;
  Heads heads_of(ValueId value) const;
  bool is_of_whole_rows(const op::Norm& norm) const;

  static fused::Stage match(const op::Embed& embed);
  static fused::Stage match(const op::Linear& linear);
  static fused::Stage match(const op::Slice& slice);
  static fused::Stage match(const op::Experts& experts, float scale = 1, std::optional<ValueId> addend = {});
  static fused::Stage match(const op::PickRows& pick) { return pick; }
  static fused::Stage match(const op::Input& input) { return input; }
  static fused::Stage match(const op::Pool& pool) { return pool; }
  static fused::Stage match(const op::HeadLinear& linear) { return linear; }
  static fused::Stage match(const op::DeltaNet& net) { return fused::DeltaNet{net}; }
  static fused::Stage match(const op::LatentAttention& attention) { return fused::LatentAttention{attention}; }
  fused::Stage match(const op::Norm& norm) const;
  fused::Stage match(const op::Rotary& rotary) const;
  fused::Stage match(const op::Activate& activate) const;
  fused::Stage match(const op::Add& add) const;
  fused::Stage match(const op::Multiply& multiply) const;
  fused::Stage match(const op::Scale& scale) const;
  fused::Stage match(const op::Attention& attention) const;
  fused::Stage match(const op::SharedAttention& attention) const;

  /// For value * scale + addend, where the value comes from a product.
  std::optional<fused::Stage> match_product(ValueId value, float scale, std::optional<ValueId> addend) const;
  std::optional<fused::Norm> match_added_norm(const op::Add& add) const;
  /// The start of an Elementwise stage that goes on from this value, with the activation and the slice that made it.
  fused::Elementwise start_elementwise(ValueId value) const;
  std::optional<fused::Stage> match_self_attention(const op::Attention& attention) const;

  const Program& program_;
  std::vector<int> readers_;
  /// The attentions whose keys a SharedAttention reads. Those keys must keep their order.
  std::vector<const op::Attention*> owners_;
};

}  // namespace unspool
