#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/pooling.h"
#include "program/program.h"

namespace unspool::reference {

/// The oracle for the other back ends: scalar loops over the unfused program, with sums in double and values in fp32.
/// BackendOptions::dtype rounds the matrices to that format first, and quantised ones become code * scale in fp32. It
/// accepts several steps in flight.
std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options);
std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options);

}  // namespace unspool::reference
