#include "jinja/syntax/scopes.h"

#include <map>

#include "base/fail.h"
#include "base/printable.h"

namespace unspool::jinja {
namespace {

using GlobalIndexes = std::map<std::string_view, size_t>;

// Resolves one scope in two passes: `declare` finds its variables, and `bind` points names at them and enters the
// inner scopes. "Conditional" is inside an `if` of this scope.
class ScopeResolver {
 public:
  ScopeResolver(Scope& scope, GlobalIndexes& globals, int& line, const ScopeResolver* parent = nullptr)
      : scope_(scope), globals_(globals), line_(line), parent_(parent) {}

  void resolve(const Block& block) {
    declare(block, false);
    bind(block, false);
  }

 private:
  using Type = Statement::Type;

  ScopeResolver inner(Scope& scope) const { return {scope, globals_, line_, this}; }

  std::optional<Variable> find(std::string_view name) const {
    size_t hops = 0;
    for (const ScopeResolver* at = this; at != nullptr; at = at->parent_, ++hops) {
      if (const auto found = at->slots_.find(name); found != at->slots_.end()) return Variable{hops, found->second};
    }
    return std::nullopt;
  }

  void add_slot(const Slot& slot) {
    if (slots_.emplace(slot.name, scope_.size()).second) scope_.push_back(slot);
  }

  size_t global_index(std::string_view name) {
    if (name == "self") unsupported("the variable 'self'");
    return globals_.emplace(name, globals_.size()).first->second;
  }

  void declare_parameter(Expression* target) {
    if (target == nullptr) return;
    for (Expression* part : target->operands) declare_parameter(part);
    if (target->type == Expression::Type::kName) add_slot({target->value.bytes(), {}, {}});
    bind(target, false);
  }

  void declare_read(const Expression* expression) {
    if (expression == nullptr) return;
    for (const Expression* operand : expression->operands) declare_read(operand);
    if (expression->type != Expression::Type::kName) return;
    const std::string_view name = expression->value.bytes();
    line_ = expression->line;
    if (!find(name)) add_slot({name, {}, global_index(name)});
  }

  void declare_assigned(const Expression* target, bool conditional) {
    if (target == nullptr || target->type == Expression::Type::kAttribute) return declare_read(target);
    for (const Expression* part : target->operands) declare_assigned(part, conditional);
    if (target->type != Expression::Type::kName || slots_.contains(target->value.bytes())) return;
    Slot slot{target->value.bytes(), find(target->value.bytes()), {}};
    if (!slot.outer && conditional) slot.global = global_index(slot.name);
    add_slot(slot);
  }

  void declare(const Block& block, bool conditional) {
    for (const Statement* statement : block) {
      const Type type = statement->type;
      if (type == Type::kIf || type == Type::kBranch) {
        declare_read(statement->condition);
        declare(statement->body, true);
        declare(statement->otherwise, true);
      } else if (type == Type::kWith) {
        for (const Binding& binding : statement->bindings) declare_read(binding.value);
      } else {
        if (type != Type::kCapture || statement->target == nullptr) declare_read(statement->value);
        if (type != Type::kFor) declare_assigned(statement->target, conditional);
      }
    }
  }

  // Under a condition, an unknown filter or test is an error only when it runs.
  void bind(Expression* expression, bool conditional) {
    if (expression == nullptr) return;
    const Expression::Type type = expression->type;
    line_ = expression->line;
    if (type == Expression::Type::kName) expression->variable = find(expression->value.bytes()).value_or(Variable{});
    if (!conditional) check_known(*expression);
    for (Expression* operand : expression->operands)
      bind(operand, conditional || type == Expression::Type::kConditional);
  }

  void bind(const Block& block, bool conditional) {
    for (Statement* statement : block) {
      const Type type = statement->type;
      if (type == Type::kIf || type == Type::kBranch) {
        bind(statement->condition, true);
        bind(statement->body, true);
        bind(statement->otherwise, true);
        continue;
      }
      if (type != Type::kCapture) bind(statement->value, conditional);
      if (type != Type::kFor) bind(statement->target, conditional);
      if (type == Type::kWith) {
        for (const Binding& binding : statement->bindings) bind(binding.value, conditional);
      }
      if (type >= Type::kFor) inner(statement->scope).resolve_body(*statement);
      if (type == Type::kFor) {
        inner(statement->condition_scope).resolve_condition(*statement);
        inner(statement->otherwise_scope).resolve(statement->otherwise);
      }
    }
  }

  // The target comes first, as it does in the body, so it has the same slots in both.
  void resolve_condition(const Statement& loop) {
    declare_parameter(loop.target);
    declare_read(loop.condition);
    bind(loop.condition, false);
  }

  void resolve_body(const Statement& statement) {
    if (statement.type == Type::kFor) declare_parameter(statement.target);
    for (const Binding& binding : statement.bindings) declare_parameter(binding.target);
    for (Expression* special : {statement.loop, statement.caller, statement.varargs, statement.kwargs}) {
      declare_parameter(special);
    }
    const std::span<const Binding> defaults(statement.bindings.data(),
                                            statement.type == Type::kWith ? 0 : statement.bindings.size());
    Expression* filter = statement.type == Type::kCapture ? statement.value : nullptr;
    for (const Binding& binding : defaults) declare_read(binding.value);
    declare(statement.body, false);
    declare_read(filter);
    for (const Binding& binding : defaults) bind(binding.value, false);
    bind(statement.body, false);
    bind(filter, false);
  }

  Scope& scope_;
  GlobalIndexes& globals_;
  int& line_;
  const ScopeResolver* parent_;
  std::map<std::string_view, size_t> slots_;
};

}  // namespace

void check_known(const Expression& expression) {
  const bool filter = expression.type == Expression::Type::kFilter && expression.filter == nullptr;
  const bool test = expression.type == Expression::Type::kTest && expression.test == nullptr;
  if (filter || test) refuse("there is no {} '{}'", filter ? "filter" : "test", printable(expression.value.bytes()));
}

void resolve_names(Program& program, int& line) {
  GlobalIndexes globals;
  ScopeResolver(program.scope, globals, line).resolve(program.body);
  program.globals.resize(globals.size());
  for (const auto& [name, index] : globals) program.globals[index] = name;
}

}  // namespace unspool::jinja
