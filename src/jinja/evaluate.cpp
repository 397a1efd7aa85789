#include "base/fail.h"
#include "base/printable.h"
#include "jinja/builtins/access.h"
#include "jinja/evaluator.h"
#include "jinja/syntax/scopes.h"

namespace unspool::jinja {
namespace {

void add_keyword(Arguments& arguments, const Entry& keyword) {
  for (const Entry& earlier : arguments.keywords) {
    spend(1);
    if (equal(earlier.first, keyword.first))
      refuse("the argument '{}' is given twice", printable(earlier.first.bytes()));
  }
  if (!keyword.first.is(Kind::kString)) keyword.first.refuse_as("a string as a keyword");
  arguments.keywords.push_back(keyword);
}

[[gnu::noinline]] void spread_into(Arguments& arguments, const Value& values, bool keywords) {
  if (keywords) {
    if (!values.is(Kind::kDict)) values.refuse_as("a dict");
    for (const Entry& entry : values.as<Dict>().entries()) add_keyword(arguments, entry);
    return;
  }
  const Value list = to_list(values);
  spend(list.items().size());
  arguments.positional.insert(arguments.positional.end(), list.items().begin(), list.items().end());
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression, Frame& frame) {
  using Type = Expression::Type;
  const Nesting nesting;
  const std::vector<Expression*>& operands = expression.operands;
  switch (expression.type) {
    case Type::kConstant: return expression.value;
    case Type::kName: return frame[expression.variable];
    case Type::kCaptured: return std::move(captured_);
    case Type::kList:
    case Type::kTuple:
    case Type::kDict: return evaluate_collection(expression, frame);
    case Type::kSlice: return evaluate_slice(expression, frame);
    case Type::kCall:
    case Type::kFilter:
    case Type::kTest: return evaluate_call(expression, frame);
    case Type::kCompare: return evaluate_comparison(expression, frame);
    case Type::kNot: return Value::boolean(!holds(*operands[0], frame));
    case Type::kConditional:
      if (holds(*operands[1], frame)) return evaluate(*operands[0], frame);
      return operands.size() == 3 ? evaluate(*operands[2], frame) : Value();
    default: return evaluate_operation(expression, frame);
  }
}

bool Evaluator::holds(const Expression& condition, Frame& frame) { return truthy(evaluate(condition, frame)); }

Value Evaluator::evaluate_operation(const Expression& expression, Frame& frame) {
  using Type = Expression::Type;
  const Type type = expression.type;
  Value left = evaluate(*expression.operands[0], frame);
  if (type == Type::kAttribute) return get_attribute(left, expression.value);
  if (type == Type::kMinus || type == Type::kPlus) return apply_sign(left, type == Type::kMinus);
  if (type == Type::kAnd || type == Type::kOr) {
    if (truthy(left) == (type == Type::kOr)) return left;
    return evaluate(*expression.operands[1], frame);
  }
  const Value right = evaluate(*expression.operands[1], frame);
  return type == Type::kItem ? get_item(left, right) : apply(expression.operation, left, right);
}

Value Evaluator::evaluate_collection(const Expression& expression, Frame& frame) {
  List items;
  items.reserve(expression.operands.size());
  for (const Expression* operand : expression.operands) items.push(evaluate(*operand, frame));
  if (expression.type != Expression::Type::kDict) {
    return std::move(items).finish(expression.type == Expression::Type::kList ? Kind::kList : Kind::kTuple);
  }
  auto dict = std::make_shared<Dict>();
  for (size_t i = 0; i < items.size(); i += 2) dict->set(items[i], items[i + 1]);
  return {Kind::kDict, std::move(dict)};
}

Value Evaluator::evaluate_slice(const Expression& expression, Frame& frame) {
  std::array<Value, 4> parts;
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = evaluate(*expression.operands[i], frame);
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::evaluate_comparison(const Expression& expression, Frame& frame) {
  Value left = evaluate(*expression.operands[0], frame);
  for (size_t i = 0; i < expression.comparisons.size(); ++i) {
    Value right = evaluate(*expression.operands[i + 1], frame);
    if (!compare(expression.comparisons[i], left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Arguments Evaluator::evaluate_arguments(const Expression& expression, Frame& frame) {
  using Type = Expression::Type;
  Arguments arguments;
  const Expression& named = expression.type == Type::kCall ? *expression.operands[0] : expression;
  if (named.value.is(Kind::kString)) arguments.name = printable(named.value.bytes());
  for (const Expression* operand : std::span(expression.operands).subspan(1)) {
    const bool wrapped = operand->type >= Type::kKeyword && operand->type <= Type::kSpreadKeywords;
    Value value = evaluate(wrapped ? *operand->operands[0] : *operand, frame);
    if (!wrapped) {
      arguments.positional.push_back(std::move(value));
    } else if (operand->type == Type::kKeyword) {
      arguments.keywords.emplace_back(operand->value, std::move(value));
    } else {
      spread_into(arguments, value, operand->type == Type::kSpreadKeywords);
    }
  }
  return arguments;
}

Value Evaluator::evaluate_call(const Expression& expression, Frame& frame, const Value* caller) {
  const Value first = evaluate(*expression.operands[0], frame);
  Arguments arguments = evaluate_arguments(expression, frame);
  if (caller != nullptr) add_keyword(arguments, {Value::string("caller"), *caller});
  const Charge charge(arguments.positional.capacity() * sizeof(Value) + arguments.keywords.capacity() * sizeof(Entry));
  line_ = expression.line;
  if (expression.type == Expression::Type::kCall) return call(first, arguments);
  check_known(expression);
  if (expression.type == Expression::Type::kFilter) return expression.filter(first, arguments);
  return Value::boolean(expression.test(first, arguments));
}

}  // namespace unspool::jinja
