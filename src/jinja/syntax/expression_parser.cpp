#include "jinja/syntax/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>

namespace unspool::jinja {
namespace {

using Form = Expression::Type;

// It bounds every recursion over an expression, also over a chain such as `a + b + c`.
constexpr int kMostHeight = 200;

struct OperatorSign {
  std::string_view sign;
  Operator operation;
  int level;
};

constexpr std::array<OperatorSign, 8> kOperatorSigns = {{
    {"+", Operator::kAdd, 0},
    {"-", Operator::kSubtract, 0},
    {"~", Operator::kJoin, 1},
    {"*", Operator::kMultiply, 2},
    {"/", Operator::kDivide, 2},
    {"//", Operator::kFloorDivide, 2},
    {"%", Operator::kModulo, 2},
    {"**", Operator::kPower, 3},
}};

std::optional<Comparison> accept_comparison(Cursor& cursor) {
  if (cursor.accept("==")) return Comparison::kEqual;
  if (cursor.accept("!=")) return Comparison::kUnequal;
  if (cursor.accept("<")) return Comparison::kLess;
  if (cursor.accept("<=")) return Comparison::kAtMost;
  if (cursor.accept(">")) return Comparison::kGreater;
  if (cursor.accept(">=")) return Comparison::kAtLeast;
  if (cursor.accept("in")) return Comparison::kIn;
  if (cursor.at("in", 1) && cursor.accept("not") && cursor.accept("in")) return Comparison::kNotIn;
  return std::nullopt;
}

std::optional<Value> named_constant(std::string_view name) {
  if (name == "true" || name == "True") return Value::boolean(true);
  if (name == "false" || name == "False") return Value::boolean(false);
  if (name == "none" || name == "None") return Value::none();
  return std::nullopt;
}

}  // namespace

Expression* ExpressionParser::make(Form type, const std::vector<Expression*>& operands, Value value) {
  Expression& made = program_.expressions.emplace_back();
  made.type = type;
  made.line = cursor_.line();
  made.operands = operands;
  made.value = std::move(value);
  for (const Expression* operand : operands) made.height = std::max(made.height, operand->height + 1);
  if (made.height > kMostHeight) refuse("an expression nests more than {} operations", kMostHeight);
  return &made;
}

Expression* ExpressionParser::variable(std::string_view name, bool stored) {
  if (name == "loop" || name == "caller" || name == "varargs" || name == "kwargs") {
    special_names_.emplace_back(name, stored);
  }
  return make(Form::kName, {}, Value::string(name));
}

Expression* ExpressionParser::stored_name() {
  const std::string_view name = cursor_.take_name();
  if (named_constant(name)) refuse("cannot assign to '{}'", name);
  return variable(name, true);
}

Expression* ExpressionParser::target(bool attributes) {
  const Cursor::Level level(cursor_);
  std::vector<Expression*> items;
  bool several = false;
  do {
    if (several && at_tuple_end()) break;
    if (cursor_.accept("(")) {
      items.push_back(target(false));
      cursor_.expect(")");
    } else if (attributes && cursor_.at(".", 1)) {
      Expression* object = variable(cursor_.take_name(), false);
      cursor_.expect(".");
      items.push_back(make(Form::kAttribute, {object}, Value::string(cursor_.take_name())));
    } else {
      items.push_back(stored_name());
    }
    several = several || cursor_.at(",");
  } while (cursor_.accept(","));
  return several ? make(Form::kTuple, items) : items[0];
}

Expression* ExpressionParser::tuple(bool conditional) {
  std::vector<Expression*> items = {expression(conditional)};
  if (!cursor_.at(",")) return items[0];
  while (cursor_.accept(",") && !at_tuple_end()) items.push_back(expression(conditional));
  return make(Form::kTuple, items);
}

Expression* ExpressionParser::expression(bool conditional) {
  const Cursor::Level level(cursor_);
  Expression* value = logical(true);
  while (conditional && cursor_.accept("if")) {
    std::vector<Expression*> operands = {value, logical(true)};
    if (cursor_.accept("else")) operands.push_back(expression());
    value = make(Form::kConditional, operands);
  }
  return value;
}

Expression* ExpressionParser::logical(bool disjunction) {
  Expression* left = nullptr;
  do {
    Expression* right = disjunction ? logical(false) : negation();
    left = left == nullptr ? right : make(disjunction ? Form::kOr : Form::kAnd, {left, right});
  } while (cursor_.accept(disjunction ? "or" : "and"));
  return left;
}

Expression* ExpressionParser::negation() {
  if (!cursor_.accept("not")) return comparison();
  const Cursor::Level level(cursor_);
  return make(Form::kNot, {negation()});
}

Expression* ExpressionParser::comparison() {
  std::vector<Expression*> operands = {binary(0)};
  std::vector<Comparison> comparisons;
  for (auto next = accept_comparison(cursor_); next; next = accept_comparison(cursor_)) {
    comparisons.push_back(*next);
    operands.push_back(binary(0));
  }
  if (comparisons.empty()) return operands[0];
  Expression* chain = make(Form::kCompare, operands);
  chain->comparisons = std::move(comparisons);
  return chain;
}

// The operators of `level` and tighter ones. All of them group to the left, even `**`.
Expression* ExpressionParser::binary(int level) {
  Expression* left = filters_and_tests(unary());
  while (true) {
    const auto* found = std::find_if(kOperatorSigns.begin(), kOperatorSigns.end(), [&](const OperatorSign& candidate) {
      return candidate.level >= level && cursor_.at(candidate.sign);
    });
    if (found == kOperatorSigns.end()) return left;
    cursor_.expect(found->sign);
    left = make(Form::kBinary, {left, binary(found->level + 1)});
    left->operation = found->operation;
  }
}

Expression* ExpressionParser::unary() {
  const bool minus = cursor_.accept("-");
  if (!minus && !cursor_.accept("+")) return postfix(primary());
  const Cursor::Level level(cursor_);
  return make(minus ? Form::kMinus : Form::kPlus, {unary()});
}

Expression* ExpressionParser::filters_and_tests(Expression* input) {
  while (true) {
    if (cursor_.accept("|")) {
      input = filter(input);
    } else if (cursor_.accept("is")) {
      input = test(input);
    } else if (cursor_.at("(")) {
      input = make(Form::kCall, with_arguments(input));
    } else {
      return input;
    }
  }
}

Expression* ExpressionParser::filter(Expression* input) {
  const std::string_view name = cursor_.take_name();
  Expression* made = make(Form::kFilter, with_arguments(input), Value::string(name));
  made->filter = find_filter(name);
  return made;
}

Expression* ExpressionParser::test(Expression* input) {
  const bool negated = cursor_.accept("not");
  const std::string_view name = cursor_.take_name();
  const bool word = cursor_.at(Token::Type::kName) && !cursor_.at("else") && !cursor_.at("or") && !cursor_.at("and");
  const bool bare_argument = word || cursor_.at(Token::Type::kString) || cursor_.at(Token::Type::kInteger) ||
                             cursor_.at(Token::Type::kFloat) || cursor_.at("[") || cursor_.at("{");
  if (cursor_.at("is")) refuse("a test cannot follow a test");
  Expression* made = make(Form::kTest, bare_argument ? std::vector{input, postfix(primary())} : with_arguments(input),
                          Value::string(name));
  made->test = find_test(name);
  return negated ? make(Form::kNot, {made}) : made;
}

std::vector<Expression*> ExpressionParser::with_arguments(Expression* first) {
  std::vector<Expression*> operands = {first};
  if (!cursor_.accept("(")) return operands;
  std::set<std::string_view> keywords;
  bool spread = false;
  while (!cursor_.at(")")) {
    if (operands.size() > 1 && operands.back()->type == Form::kSpreadKeywords) cursor_.refuse_token("')'");
    if (cursor_.accept("**")) {
      operands.push_back(make(Form::kSpreadKeywords, {expression()}));
    } else if (!spread && cursor_.accept("*")) {
      operands.push_back(make(Form::kSpread, {expression()}));
      spread = true;
    } else if (cursor_.at("=", 1)) {
      const std::string_view name = cursor_.take_name();
      if (!keywords.insert(name).second) refuse("the argument '{}' is given twice", printable(name));
      cursor_.expect("=");
      operands.push_back(make(Form::kKeyword, {expression()}, Value::string(name)));
    } else {
      if (spread || !keywords.empty()) cursor_.refuse_token("an argument with a keyword");
      operands.push_back(expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(")");
  return operands;
}

Expression* ExpressionParser::postfix(Expression* object) {
  while (true) {
    if (cursor_.accept(".")) {
      object = cursor_.at(Token::Type::kInteger) ? make(Form::kItem, {object, number()})
                                                 : make(Form::kAttribute, {object}, Value::string(cursor_.take_name()));
    } else if (cursor_.accept("[")) {
      object = subscript(object);
    } else if (cursor_.at("(")) {
      object = make(Form::kCall, with_arguments(object));
    } else {
      return object;
    }
  }
}

Expression* ExpressionParser::subscript(Expression* object) {
  if (cursor_.at("]")) unsupported("an empty subscript");
  std::vector<Expression*> operands = {object};
  do {
    operands.push_back(cursor_.at(":") || cursor_.at("]") ? make(Form::kConstant, {}, Value::none()) : expression());
  } while (operands.size() < 4 && cursor_.accept(":"));
  if (cursor_.at(",")) unsupported("a comma in a subscript");
  cursor_.expect("]");
  if (operands.size() == 3) operands.push_back(make(Form::kConstant, {}, Value::none()));
  return make(operands.size() == 2 ? Form::kItem : Form::kSlice, operands);
}

Expression* ExpressionParser::primary() {
  if (cursor_.at(Token::Type::kName)) {
    const std::string_view name = cursor_.take_name();
    if (const auto constant = named_constant(name)) return make(Form::kConstant, {}, *constant);
    return variable(name, false);
  }
  if (cursor_.at(Token::Type::kString)) {
    std::string& joined = cursor_.take(Token::Type::kString, "a string").text;
    while (cursor_.at(Token::Type::kString)) joined += cursor_.take(Token::Type::kString, "a string").text;
    return make(Form::kConstant, {}, Value::string(joined));
  }
  if (cursor_.at(Token::Type::kInteger) || cursor_.at(Token::Type::kFloat)) return number();
  if (cursor_.accept("[")) return collection(Form::kList, "]");
  if (cursor_.accept("{")) return collection(Form::kDict, "}");
  if (!cursor_.accept("(")) cursor_.refuse_token("an expression");
  Expression* inner = cursor_.at(")") ? make(Form::kTuple) : tuple();
  cursor_.expect(")");
  return inner;
}

Expression* ExpressionParser::number() {
  const Token& token = cursor_.take(cursor_.peek().type, "a number");
  std::string digits = token.text;
  std::erase(digits, '_');
  const char* const end = digits.data() + digits.size();
  const char prefix = digits.size() > 2 ? static_cast<char>(digits[1] | 0x20) : '0';
  const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
  const bool is_float = token.type == Token::Type::kFloat;
  double real = 0;
  uint64_t whole = 0;
  const auto read = is_float ? std::from_chars(digits.data(), end, real)
                             : std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, whole, base);
  if (read.ec != std::errc() || read.ptr != end) unsupported(fmt::format("the number {}", printable(token.text)));
  return make(Form::kConstant, {}, is_float ? Value::real(real) : Value::natural(whole));
}

Expression* ExpressionParser::collection(Form type, std::string_view close) {
  std::vector<Expression*> items;
  while (!cursor_.at(close)) {
    items.push_back(expression());
    if (type == Form::kDict) {
      cursor_.expect(":");
      items.push_back(expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(close);
  return make(type, items);
}

}  // namespace unspool::jinja
