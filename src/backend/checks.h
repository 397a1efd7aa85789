#pragma once

#include "backend/backend.h"
#include "program/program.h"

namespace unspool {

/// Throws InputError, naming the option, for a context that the program cannot take.
void check_options(const BackendOptions& options, const Program& program);

struct StepLimits {
  int vocabulary = 0;
  /// BackendOptions::context.
  int context = 0;
  /// 0 without an encoder.
  int source_vocabulary = 0;
  /// As in Program.
  int input_width = 0;
  int export_width = 0;
  bool only_exports = false;
};

StepLimits step_limits(const Program& program, const BackendOptions& options);

/// Throws Error for a step that breaks the contract in step.h, so that no id, page, slot or count in a step that passes
/// can lead a back end outside its memory. A step may have no spans, and a span no picks.
void check_step(const Step& step, const Capacity& capacity, const StepLimits& limits);

/// Throws Error for a mask that does not cover the vocabulary.
void check_mask(const SharedMask& mask, int vocabulary);

}  // namespace unspool
