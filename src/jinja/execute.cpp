#include <algorithm>

#include "base/fail.h"
#include "base/printable.h"
#include "jinja/builtins/globals.h"
#include "jinja/evaluator.h"
#include "jinja/values/loop.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

// A template can keep `loop` for longer than the frames that its source refers to.
struct LoopEnder {
  Loop& loop;

  ~LoopEnder() { loop.end(); }
};

}  // namespace

Evaluator::Frame::Frame(Evaluator& evaluator, const Scope& scope, Frame* parent)
    : evaluator_(evaluator), parent_(parent), serial_(evaluator.frames_made_++), charge_(scope.size() * sizeof(Value)) {
  spend(1 + scope.size() / 2);
  slots_.reserve(scope.size());
  for (const Slot& slot : scope) {
    if (slot.outer) {
      slots_.push_back((*this)[*slot.outer]);
    } else {
      slots_.push_back(slot.global ? evaluator.globals_[*slot.global] : Value::undefined(Value::string(slot.name)));
    }
  }
  evaluator.frames_.push_back(this);
}

Value& Evaluator::Frame::operator[](Variable variable) {
  Frame* frame = this;
  for (size_t i = 0; i < variable.hops; ++i) frame = frame->parent_;
  return frame->slots_[variable.slot];
}

Rendered Evaluator::run(const Program& program) {
  Frame frame(*this, program.scope, nullptr);
  Text out;
  execute(program.body, frame, out);
  return std::move(out).release();
}

Evaluator::Flow Evaluator::execute(const Block& block, Frame& frame, Text& out) {
  using Type = Statement::Type;
  const Nesting nesting;
  for (const Statement* statement : block) {
    line_ = statement->line;
    Flow flow = Flow::kNext;
    switch (statement->type) {
      case Type::kIf: {
        const auto taken = std::find_if(statement->body.begin(), statement->body.end(), [&](const Statement* branch) {
          line_ = branch->line;
          return holds(*branch->condition, frame);
        });
        flow = execute(taken != statement->body.end() ? (*taken)->body : statement->otherwise, frame, out);
        break;
      }
      case Type::kBreak: return Flow::kBreak;
      case Type::kContinue: return Flow::kContinue;
      case Type::kFor: flow = execute_for(*statement, frame, out); break;
      case Type::kCapture: flow = execute_capture(*statement, frame, out); break;
      case Type::kWith: flow = execute_with(*statement, frame, out); break;
      default: execute_simple(*statement, frame, out);
    }
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

void Evaluator::execute_simple(const Statement& statement, Frame& frame, Text& out) {
  using Type = Statement::Type;
  const bool macro = statement.type == Type::kMacro || statement.type == Type::kCall;
  const Value value = macro ? make_macro(statement, frame) : evaluate(*statement.value, frame);
  if (statement.type == Type::kOutput) return append_str(out, value);
  if (statement.type == Type::kCall) return out.append(evaluate_call(*statement.value, frame, &value));
  assign(*statement.target, value, frame);
}

void Evaluator::assign(const Expression& target, const Value& value, Frame& frame) {
  spend(1);
  if (target.type == Expression::Type::kName) {
    frame[target.variable] = value;
  } else if (target.type == Expression::Type::kAttribute) {
    set_attribute(frame[target.operands[0]->variable], target.value, value);
  } else {
    const Value parts = unpack(value, target.operands.size());
    for (size_t i = 0; i < target.operands.size(); ++i) assign(*target.operands[i], parts.items()[i], frame);
  }
}

Value Evaluator::start_loop(const Statement& statement, Frame& frame) {
  const Value values = evaluate(*statement.value, frame);
  Source source = [this, &statement, &frame, items = Iterator(values)](Value& item) mutable {
    while (items.next(item)) {
      if (statement.condition == nullptr) return true;
      Frame inner(*this, statement.condition_scope, &frame);
      assign(*statement.target, item, inner);
      if (!holds(*statement.condition, inner)) continue;
      // As in Jinja, what was unpacked becomes a tuple.
      item = evaluate(*statement.target, inner);
      return true;
    }
    return false;
  };
  const std::optional<size_t> count = statement.condition == nullptr ? item_count(values) : std::nullopt;
  return {Kind::kLoop, std::make_shared<Loop>(std::move(source), count)};
}

Evaluator::Flow Evaluator::execute_for(const Statement& statement, Frame& frame, Text& out) {
  // Jinja runs `else` unless some iteration has reached the end of the body.
  bool completed = false;
  {
    const Value loop = start_loop(statement, frame);
    const LoopEnder ender{loop.as<Loop>()};
    for (Value item; ender.loop.advance(item);) {
      Frame inner(*this, statement.scope, &frame);
      assign(*statement.target, item, inner);
      inner[statement.loop->variable] = loop;
      const Flow flow = execute(statement.body, inner, out);
      if (flow == Flow::kBreak) break;
      completed = completed || flow == Flow::kNext;
    }
  }
  if (completed) return Flow::kNext;
  Frame inner(*this, statement.otherwise_scope, &frame);
  return execute(statement.otherwise, inner, out);
}

Evaluator::Flow Evaluator::execute_capture(const Statement& statement, Frame& frame, Text& out) {
  Frame inner(*this, statement.scope, &frame);
  Text body;
  if (const Flow flow = execute(statement.body, inner, body); flow != Flow::kNext) return flow;
  captured_ = std::move(body).finish();
  const Value value = evaluate(*statement.value, inner);
  if (statement.target != nullptr) {
    assign(*statement.target, value, frame);
  } else {
    out.append(value);
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::execute_with(const Statement& statement, Frame& frame, Text& out) {
  Frame inner(*this, statement.scope, &frame);
  for (const Binding& binding : statement.bindings) assign(*binding.target, evaluate(*binding.value, frame), inner);
  return execute(statement.body, inner, out);
}

// A macro does not own the frame that it sees, so the two cannot form a cycle.
Value Evaluator::make_macro(const Statement& macro, Frame& frame) {
  spend(4);
  const auto place = static_cast<size_t>(frames_.rend() - std::find(frames_.rbegin(), frames_.rend(), &frame)) - 1;
  return make_function([this, &macro, place, serial = frame.serial()](const Arguments& arguments) {
    if (place >= frames_.size() || frames_[place]->serial() != serial) {
      unsupported("calling a macro after the block that defines it has ended");
    }
    const Nesting nesting;
    const int line = line_;
    Frame inner(*this, macro.scope, frames_[place]);
    bind_parameters(macro, arguments, inner);
    Text out;
    execute(macro.body, inner, out);
    line_ = line;
    return std::move(out).finish();
  });
}

void Evaluator::bind_parameters(const Statement& macro, const Arguments& arguments, Frame& frame) {
  const std::vector<Binding>& parameters = macro.bindings;
  spend((parameters.size() + 1) * (arguments.keywords.size() + 1));
  std::vector<bool> bound(parameters.size());
  List varargs;
  for (size_t i = 0; i < arguments.positional.size(); ++i) {
    if (i < parameters.size()) {
      frame[parameters[i].target->variable] = arguments.positional[i];
      bound[i] = true;
    } else {
      if (macro.varargs == nullptr) refuse("'{}' takes at most {} arguments", arguments.name, parameters.size());
      varargs.push(arguments.positional[i]);
    }
  }
  Dict kwargs;
  for (const Entry& keyword : arguments.keywords) {
    size_t i = arguments.positional.size();
    while (i < parameters.size() && !equal(parameters[i].target->value, keyword.first)) ++i;
    if (i < parameters.size()) {
      frame[parameters[i].target->variable] = keyword.second;
      bound[i] = true;
    } else if (macro.caller != nullptr && keyword.first.bytes() == "caller") {
      if (given(&keyword.second)) frame[macro.caller->variable] = keyword.second;
    } else {
      if (macro.kwargs == nullptr)
        refuse("'{}' takes no argument '{}'", arguments.name, printable(keyword.first.bytes()));
      kwargs.set(keyword.first, keyword.second);
    }
  }
  if (macro.varargs != nullptr) frame[macro.varargs->variable] = std::move(varargs).finish(Kind::kTuple);
  if (macro.kwargs != nullptr) frame[macro.kwargs->variable] = std::move(kwargs).finish();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!bound[i] && parameters[i].value != nullptr) {
      assign(*parameters[i].target, evaluate(*parameters[i].value, frame), frame);
    }
  }
}

}  // namespace unspool::jinja
