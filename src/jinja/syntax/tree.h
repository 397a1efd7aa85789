#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "jinja/builtins/filters.h"
#include "jinja/builtins/tests.h"
#include "jinja/operations/arithmetic.h"
#include "jinja/syntax/lexer.h"
#include "jinja/values/compare.h"
#include "jinja/values/value.h"

namespace unspool::jinja {

/// A slot of the scope that lies `hops` scopes further out.
struct Variable {
  size_t hops = 0;
  size_t slot = 0;
};

/// A variable of a scope, and its value when the scope is entered: an outer variable's, a global's, or none.
struct Slot {
  std::string_view name;
  std::optional<Variable> outer;
  std::optional<size_t> global;
};

using Scope = std::vector<Slot>;

struct Expression {
  /// The comments give the operands.
  enum class Type : uint8_t {
    kConstant,
    kName,
    kList,
    kTuple,
    kDict,            // Keys and values in turn.
    kAttribute,       // The object.
    kItem,            // The object and the key.
    kSlice,           // The object, start, stop and step.
    kCall,            // The function and the arguments.
    kFilter,          // The input and the arguments.
    kTest,            // The same.
    kKeyword,         // An argument `name=value`: the value.
    kSpread,          // An argument `*values`.
    kSpreadKeywords,  // An argument `**values`.
    kCaptured,        // The text of a block, as the input of its filter.
    kNot,
    kMinus,
    kPlus,
    kAnd,
    kOr,
    kBinary,
    kCompare,      // One more than `comparisons`.
    kConditional,  // The value, the condition, and the other value if there is one.
  };

  Type type = Type::kConstant;
  Operator operation = Operator::kAdd;
  int line = 0;
  int height = 1;
  /// The constant, or the name of a variable, attribute, keyword, filter or test.
  Value value;
  std::vector<Expression*> operands;
  std::vector<Comparison> comparisons;
  Variable variable;
  Filter filter = nullptr;
  Test test = nullptr;
};

struct Statement;
using Block = std::vector<Statement*>;

struct Binding {
  Expression* target = nullptr;
  /// Null for a parameter without a default.
  Expression* value = nullptr;
};

struct Statement {
  /// The comments give the members that each type uses. Those from kFor on have a scope.
  enum class Type : uint8_t {
    kOutput,  // value
    kIf,      // body, which holds kBranch, and otherwise
    kBranch,  // condition, body
    kSet,     // target, value
    kBreak,
    kContinue,
    kFor,      // target, value, condition if any, body, otherwise
    kCapture,  // A block `set` or, without a target, `filter`: target, value, body
    kWith,     // bindings, body
    kMacro,    // target, bindings, body
    kCall,     // value, bindings, body
  };

  Type type = Type::kOutput;
  int line = 0;
  Expression* target = nullptr;
  Expression* value = nullptr;
  Expression* condition = nullptr;
  std::vector<Binding> bindings;
  Block body;
  Block otherwise;
  /// The special variables of a loop or macro, where it has them.
  Expression* loop = nullptr;
  Expression* caller = nullptr;
  Expression* varargs = nullptr;
  Expression* kwargs = nullptr;
  Scope scope;
  Scope condition_scope;
  Scope otherwise_scope;
};

/// A parsed template. Rendering never changes it.
struct Program {
  /// The tree borrows its strings from these.
  std::vector<Token> tokens;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  Block body;
  Scope scope;
  /// The names that are looked up among the variables and global functions.
  std::vector<std::string_view> globals;
};

}  // namespace unspool::jinja
