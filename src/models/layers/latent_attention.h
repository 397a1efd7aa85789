#pragma once

#include "models/module.h"
#include "program/builder.h"

namespace unspool {

/// DeepSeek's multi-head latent attention, with the projections around it.
struct LatentSettings {
  int hidden = 0;
  int heads = 0;
  /// 0 where one projection makes the queries.
  int query_rank = 0;
  int latent_size = 0;
  /// The part of a query or key head that is not rotated, which comes first.
  int plain_size = 0;
  int value_size = 0;
  /// Of the rest of a head.
  RotaryEmbedding rotary;
  float scale = 0;
  bool bias = false;
};

/// Keys and values are never expanded: their projections move to the query's side and the output's.
ValueId attend_to_latents(ProgramBuilder& b, ValueId x, const Module& module, const LatentSettings& s);

}  // namespace unspool
