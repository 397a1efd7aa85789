#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

namespace unspool::jinja {

/// How deep statements, expressions, macro calls and walks over values may go, all together.
inline constexpr int kMaxDepth = 400;

/// What the rendering on this thread may still spend. No value outlives its rendering or leaves its thread.
struct Budget {
  size_t steps_left = 0;
  size_t bytes_held = 0;
  size_t most_bytes = 0;
  int depth = 0;
};

inline constinit thread_local Budget thread_budget;

[[noreturn]] void refuse_steps();
[[noreturn]] void refuse_memory();
[[noreturn]] void refuse_depth();
/// For what Jinja can do and this interpreter cannot.
[[noreturn]] void unsupported(std::string_view what);

inline void spend(size_t steps) {
  if (steps > thread_budget.steps_left) refuse_steps();
  thread_budget.steps_left -= steps;
}

inline void spend_on_bytes(size_t bytes) { spend(1 + bytes / 32); }

/// Memory that counts against the budget while its owner lives. It is added before it is allocated.
class Charge {
 public:
  explicit Charge(size_t bytes) { add(bytes); }
  Charge(Charge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  ~Charge() { thread_budget.bytes_held -= bytes_; }

  void add(size_t bytes) {
    if (bytes > thread_budget.most_bytes - thread_budget.bytes_held) refuse_memory();
    thread_budget.bytes_held += bytes;
    bytes_ += bytes;
  }

 private:
  size_t bytes_ = 0;
};

/// One step, and one level of recursion.
class Nesting {
 public:
  Nesting() {
    spend(1);
    if (thread_budget.depth == kMaxDepth) refuse_depth();
    ++thread_budget.depth;
  }
  Nesting(const Nesting&) = delete;
  ~Nesting() { --thread_budget.depth; }
};

}  // namespace unspool::jinja
