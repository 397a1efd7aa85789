#pragma once

#include <optional>
#include <vector>

#include "program/plan.h"

namespace unspool {

/// Finds the stage that ends in a given operation. A stage takes in an earlier operation only if nothing else reads it.
class FusionRules {
 public:
  explicit FusionRules(const Program& program);

  /// The stage that makes this value, with operands that name the program's values. Throws Error if no rule fits.
  fused::Stage stage_for(ValueId value) const;
  /// The stage that writes what this value's CrossAttention reads.
  fused::CacheSource source_cache_for(ValueId value) const;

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

  static std::optional<fused::Stage> match(const op::Embed& embed);
  static std::optional<fused::Stage> match(const op::PickRows& pick) { return pick; }
  static std::optional<fused::Stage> match(const op::Linear& linear);
  static std::optional<fused::Stage> match(const op::Rotary& /*rotary*/) { return std::nullopt; }
  std::optional<fused::Stage> match(const op::Norm& norm) const;
  std::optional<fused::Stage> match(const op::Activate& activate) const;
  std::optional<fused::Stage> match(const op::Add& add) const;
  std::optional<fused::Stage> match(const op::Multiply& multiply) const;
  std::optional<fused::Stage> match(const op::Attention& attention) const;
  std::optional<fused::Stage> match_self_attention(const op::Attention& attention) const;
  std::optional<fused::Stage> match_cross_attention(const op::Attention& attention) const;

  const Program& program_;
  std::vector<int> readers_;
};

}  // namespace unspool
