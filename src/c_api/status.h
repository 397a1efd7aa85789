#pragma once

// Turns exceptions into statuses, so that none reaches C.

#include "unspool/c_api.h"
#include "unspool/error.h"

namespace unspool::c_api {

class NoGpu : public Error {
 public:
  using Error::Error;
};

class Timeout : public Error {
 public:
  using Error::Error;
};

/// Keeps the exception that is being handled as this thread's last error.
unspool_status keep_error() noexcept;
void forget_error() noexcept;

/// The body of every call that gives a status.
template <class Work>
unspool_status status_of(Work work) noexcept {
  try {
    work();
    forget_error();
    return UNSPOOL_OK;
  } catch (...) {
    return keep_error();
  }
}

}  // namespace unspool::c_api
