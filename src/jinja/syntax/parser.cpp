#include "jinja/syntax/parser.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <utility>

#include "jinja/syntax/cursor.h"
#include "jinja/syntax/expression_parser.h"

namespace unspool::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(Program& program, int& line)
      : program_(program), cursor_(program.tokens, line), expressions_(program, cursor_) {}

  // Reads up to the name of a tag among `ends`, or without any, to the end of the template.
  Block statements(std::initializer_list<std::string_view> ends) {
    const Cursor::Level level(cursor_);
    Block block;
    while (!cursor_.at(Token::Type::kEnd)) {
      if (cursor_.at(Token::Type::kText)) {
        const Value literal = Value::string(cursor_.take(Token::Type::kText, "text").text);
        add(block, Type::kOutput).value = expressions_.make(Expression::Type::kConstant, {}, literal);
      } else if (cursor_.accept("{{")) {
        Statement& output = add(block, Type::kOutput);
        output.value = expressions_.tuple();
        cursor_.expect("}}");
      } else {
        cursor_.expect("{%");
        if (std::any_of(ends.begin(), ends.end(), [&](std::string_view end) { return cursor_.at(end); })) return block;
        read_tag(block);
        cursor_.expect("%}");
      }
    }
    if (ends.size() > 0) cursor_.refuse_token(fmt::format("'{}'", *ends.begin()));
    return block;
  }

 private:
  using Type = Statement::Type;

  Statement& add(Block& block, Type type) {
    Statement& made = program_.statements.emplace_back();
    made.type = type;
    made.line = cursor_.line();
    block.push_back(&made);
    return made;
  }

  Block body(std::initializer_list<std::string_view> ends) {
    cursor_.accept(":");
    cursor_.expect("%}");
    return statements(ends);
  }

  Block body_until(std::string_view end) {
    Block block = body({end});
    cursor_.expect(end);
    return block;
  }

  void read_tag(Block& block) {
    const std::string_view tag = cursor_.take_name();
    if (tag == "if") return read_if(add(block, Type::kIf));
    if (tag == "for") return read_for(add(block, Type::kFor));
    if (tag == "set") return read_set(add(block, Type::kSet));
    if (tag == "filter") return read_filter(add(block, Type::kCapture));
    if (tag == "with") return read_with(add(block, Type::kWith));
    if (tag == "macro") return read_macro(add(block, Type::kMacro));
    if (tag == "call") return read_call(add(block, Type::kCall));
    if (tag == "generation") return read_generation(add(block, Type::kWith));
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) refuse("'{}' is outside a loop", tag);
      add(block, tag == "break" ? Type::kBreak : Type::kContinue);
      return;
    }
    for (const std::string_view known : {"autoescape", "block", "extends", "from", "import", "include", "print"}) {
      if (tag == known) unsupported(fmt::format("the tag '{}'", tag));
    }
    refuse("unexpected tag '{}'", printable(tag));
  }

  void read_if(Statement& statement) {
    do {
      Statement& branch = add(statement.body, Type::kBranch);
      branch.condition = expressions_.tuple(false);
      branch.body = body({"endif", "elif", "else"});
    } while (cursor_.accept("elif"));
    if (cursor_.accept("else")) statement.otherwise = body({"endif"});
    cursor_.expect("endif");
  }

  void read_for(Statement& statement) {
    const size_t first_name = expressions_.special_names().size();
    statement.target = expressions_.target(false);
    cursor_.expect("in");
    statement.value = expressions_.tuple(false);
    if (cursor_.accept("if")) statement.condition = expressions_.expression();
    if (cursor_.at("recursive")) unsupported("a recursive loop");
    const bool outer = std::exchange(in_loop_, true);
    statement.body = body({"endfor", "else"});
    in_loop_ = outer;
    if (cursor_.accept("else")) statement.otherwise = body({"endfor"});
    cursor_.expect("endfor");
    for (const auto& [name, stored] : std::span(expressions_.special_names()).subspan(first_name)) {
      if (name == "loop" && stored) refuse("cannot assign to 'loop' in a loop");
    }
    statement.loop = implicit("loop");
  }

  void read_set(Statement& statement) {
    statement.target = expressions_.target(true);
    if (cursor_.accept("=")) {
      statement.value = expressions_.tuple();
      return;
    }
    statement.type = Type::kCapture;
    statement.value = expressions_.make(Expression::Type::kCaptured);
    while (cursor_.accept("|")) statement.value = expressions_.filter(statement.value);
    statement.body = body_until("endset");
  }

  void read_filter(Statement& statement) {
    statement.value = expressions_.make(Expression::Type::kCaptured);
    do {
      statement.value = expressions_.filter(statement.value);
    } while (cursor_.accept("|"));
    statement.body = body_until("endfilter");
  }

  void read_with(Statement& statement) {
    while (!cursor_.at("%}")) {
      if (!statement.bindings.empty()) cursor_.expect(",");
      Expression* target = expressions_.target(false);
      cursor_.expect("=");
      statement.bindings.push_back({target, expressions_.expression()});
    }
    statement.body = body_until("endwith");
  }

  // transformers runs the body as a macro, so it has a scope, and no loop around it.
  void read_generation(Statement& statement) {
    const bool outer = std::exchange(in_loop_, false);
    statement.body = body_until("endgeneration");
    in_loop_ = outer;
  }

  void read_macro(Statement& statement) {
    statement.target = expressions_.stored_name();
    read_parameters(statement);
    read_macro_body(statement, "endmacro");
  }

  void read_call(Statement& statement) {
    if (cursor_.at("(")) read_parameters(statement);
    statement.value = expressions_.expression();
    if (statement.value->type != Expression::Type::kCall) refuse("the tag 'call' needs a call");
    read_macro_body(statement, "endcall");
  }

  void read_parameters(Statement& statement) {
    std::set<std::string_view> names;
    cursor_.expect("(");
    while (!cursor_.accept(")")) {
      if (!names.empty()) cursor_.expect(",");
      Expression* parameter = expressions_.stored_name();
      const std::string_view name = parameter->value.bytes();
      if (name == "caller") unsupported("a parameter named 'caller'");
      if (!names.insert(name).second) refuse("the parameter '{}' is named twice", printable(name));
      Expression* fallback = cursor_.accept("=") ? expressions_.expression() : nullptr;
      if (fallback == nullptr && !statement.bindings.empty() && statement.bindings.back().value != nullptr) {
        refuse("the parameter '{}' needs a default", printable(name));
      }
      statement.bindings.push_back({parameter, fallback});
    }
  }

  void read_macro_body(Statement& statement, std::string_view end) {
    const size_t first_name = expressions_.special_names().size();
    const bool outer = std::exchange(in_loop_, false);
    statement.body = body_until(end);
    in_loop_ = outer;
    // A macro has a special variable if its body reads the name before it assigns to it.
    const auto special = [&](std::string_view wanted) -> Expression* {
      for (const Binding& parameter : statement.bindings) {
        if (parameter.target->value.bytes() == wanted) return nullptr;
      }
      for (const auto& [name, stored] : std::span(expressions_.special_names()).subspan(first_name)) {
        if (name == wanted) return stored ? nullptr : implicit(wanted);
      }
      return nullptr;
    };
    statement.caller = special("caller");
    statement.varargs = special("varargs");
    statement.kwargs = special("kwargs");
  }

  Expression* implicit(std::string_view name) {
    return expressions_.make(Expression::Type::kName, {}, Value::string(name));
  }

  Program& program_;
  Cursor cursor_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

void parse(Program& program, int& line) { program.body = StatementParser(program, line).statements({}); }

}  // namespace unspool::jinja
