#pragma once

#include <vector>

#include "jinja/syntax/cursor.h"
#include "jinja/syntax/tree.h"

namespace unspool::jinja {

class ExpressionParser {
 public:
  ExpressionParser(Program& program, Cursor& cursor) : program_(program), cursor_(cursor) {}

  /// Without `conditional`, it stops at an `if`.
  Expression* expression(bool conditional = true);
  /// One expression, or a tuple of several that needs no parentheses.
  Expression* tuple(bool conditional = true);
  /// What `set`, `for` or `with` assigns to. Only `set` allows `attributes`.
  Expression* target(bool attributes);
  /// A name that is assigned to.
  Expression* stored_name();
  /// One filter, after its bar.
  Expression* filter(Expression* input);

  Expression* make(Expression::Type type, const std::vector<Expression*>& operands = {}, Value value = {});

  /// Each use so far of a name with a meaning in macros or loops, and whether it assigns.
  const std::vector<std::pair<std::string_view, bool>>& special_names() const { return special_names_; }

 private:
  Expression* logical(bool disjunction);
  Expression* negation();
  Expression* comparison();
  Expression* binary(int level);
  Expression* unary();
  Expression* filters_and_tests(Expression* input);
  Expression* test(Expression* input);
  Expression* postfix(Expression* object);
  Expression* subscript(Expression* object);
  Expression* primary();
  Expression* number();
  Expression* collection(Expression::Type type, std::string_view close);
  Expression* variable(std::string_view name, bool stored);
  /// `first`, and then the arguments in parentheses if there are any.
  std::vector<Expression*> with_arguments(Expression* first);
  bool at_tuple_end() const { return cursor_.at("}}") || cursor_.at("%}") || cursor_.at(")"); }

  Program& program_;
  Cursor& cursor_;
  std::vector<std::pair<std::string_view, bool>> special_names_;
};

}  // namespace unspool::jinja
