#pragma once

#include "backend/backend.h"
#include "decoding/speculation/draft_sizes.h"
#include "program/program.h"

namespace unspool {

/// A program, and what runs it.
struct RunningModel {
  const Program& program;
  const BackendInfo& backend;
  bool is_quantised = false;
};

/// What a draft model's work takes, in the target's steps of one row.
struct DraftCosts {
  float step = 0;
  /// For each token that it reads in bulk, and for each of those that gets logits.
  float token = 0;
  float pick = 0;
};

RowCosts row_costs(const RunningModel& model);
/// An estimate from the two models' sizes.
DraftCosts draft_costs(const RunningModel& draft, const RunningModel& target);

}  // namespace unspool
