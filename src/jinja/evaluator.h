#pragma once

#include <cstdint>
#include <vector>

#include "jinja/syntax/tree.h"
#include "jinja/values/function.h"
#include "jinja/values/iteration.h"
#include "jinja/values/text.h"

namespace unspool::jinja {

/// Runs a program once. Its expressions are in evaluate.cpp, and its statements in execute.cpp.
class Evaluator {
 public:
  /// `globals` holds a value for each of the program's global names. `line` follows the progress.
  Evaluator(std::vector<Value> globals, int& line) : globals_(std::move(globals)), line_(line) {}

  Rendered run(const Program& program);

 private:
  /// The variables of a scope that is running.
  class Frame {
   public:
    Frame(Evaluator& evaluator, const Scope& scope, Frame* parent);
    Frame(const Frame&) = delete;
    ~Frame() { evaluator_.frames_.pop_back(); }

    Value& operator[](Variable variable);
    uint64_t serial() const { return serial_; }

   private:
    Evaluator& evaluator_;
    Frame* parent_;
    uint64_t serial_;
    Charge charge_;
    std::vector<Value> slots_;
  };

  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  // The functions that the two switches call are kept out of line, so that each level of recursion takes little stack.
  Value evaluate(const Expression& expression, Frame& frame);
  [[gnu::noinline]] Value evaluate_collection(const Expression& expression, Frame& frame);
  [[gnu::noinline]] Value evaluate_operation(const Expression& expression, Frame& frame);
  [[gnu::noinline]] Value evaluate_slice(const Expression& expression, Frame& frame);
  [[gnu::noinline]] Value evaluate_comparison(const Expression& expression, Frame& frame);
  [[gnu::noinline]] Value evaluate_call(const Expression& expression, Frame& frame, const Value* caller = nullptr);
  [[gnu::noinline]] bool holds(const Expression& condition, Frame& frame);
  Arguments evaluate_arguments(const Expression& expression, Frame& frame);

  Flow execute(const Block& block, Frame& frame, Text& out);
  [[gnu::noinline]] void execute_simple(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow execute_for(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow execute_capture(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow execute_with(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Value start_loop(const Statement& statement, Frame& frame);
  [[gnu::noinline]] Value make_macro(const Statement& macro, Frame& frame);
  [[gnu::noinline]] void bind_parameters(const Statement& macro, const Arguments& arguments, Frame& frame);
  void assign(const Expression& target, const Value& value, Frame& frame);

  std::vector<Value> globals_;
  int& line_;
  /// Those that are alive, oldest first.
  std::vector<Frame*> frames_;
  uint64_t frames_made_ = 0;
  Value captured_;
};

}  // namespace unspool::jinja
