#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

namespace unspool::python {

namespace nb = nanobind;

/// Releases the GIL for a scope. Before 3.14, Python ends a daemon thread that returns during its shutdown by unwinding
/// the stack, which aborts the process in a destructor. Such a thread stays here instead.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

template <class Work>
auto without_gil(Work work) {
  const WithoutGil released;
  return work();
}

/// How soon Ctrl-C is noticed.
inline constexpr std::chrono::milliseconds kPatience{50};

/// Waits, without the GIL, until `is_ready(timeout)`. Throws what a signal's handler raises.
template <class IsReady>
void wait_until(IsReady is_ready) {
  if (is_ready(std::chrono::milliseconds::zero())) return;
  while (!without_gil([&] { return is_ready(kPatience); })) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

}  // namespace unspool::python
