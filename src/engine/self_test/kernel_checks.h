#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "program/program.h"
#include "unspool/self_test.h"

namespace unspool {

/// A tiny model over seeded weights. Each format has its own family, so that together they use all of a dense model's
/// operations.
Program self_test_program(DType type);
BackendOptions self_test_options(DType type);

/// Runs each family of kernels on a back end that was made from the two above, and adds the results to `checks`.
void check_kernels(Backend& backend, const Program& program, std::vector<SelfCheck>& checks);

using MakeBackend = std::function<std::unique_ptr<Backend>(const Program&, BackendOptions)>;

/// Runs tiny models with experts, recurrent layers, windows and latents, and appends a check for each.
void check_other_layers(const MakeBackend& make_backend, DType type, std::vector<SelfCheck>& checks);

/// Runs beam searches on a tiny encoder-decoder model, and adds the result to `check`.
void check_beam_search(const MakeBackend& make_backend, DType type, SelfCheck& check);
/// How far a candidate's score is from the reference's. Throws Error for any other fault.
double largest_search_error(Backend& backend, const Program& program);

}  // namespace unspool
