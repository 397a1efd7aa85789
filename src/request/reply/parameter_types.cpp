#include "request/reply/parameter_types.h"

#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "request/grammar/conjunction.h"

namespace unspool {
namespace {

unsigned kinds_of(grammar::Types types) {
  constexpr auto kKinds =
      std::to_array<std::pair<grammar::Types, unsigned>>({{grammar::kString, ParameterType::kString},
                                                          {grammar::kInteger, ParameterType::kInteger},
                                                          {grammar::kFraction, ParameterType::kFraction},
                                                          {grammar::kBoolean, ParameterType::kBoolean},
                                                          {grammar::kNull, ParameterType::kNull},
                                                          {grammar::kArray, ParameterType::kArray},
                                                          {grammar::kObject, ParameterType::kObject}});
  unsigned kinds = 0;
  for (const auto& [type, kind] : kKinds) kinds |= (types & type) != 0 ? kind : 0;
  return kinds;
}

void add_listed(const OrderedJson& value, ParameterType& type, grammar::Budget& budget) {
  if (value.is_string()) {
    type.words.push_back(value.get<std::string>());
    budget.spend(sizeof(std::string) + type.words.back().size());
  } else {
    type.kinds |= kinds_of(grammar::type_of(value));
  }
}

ParameterType type_of_parameter(grammar::Conjunction parameter, grammar::Budget& budget) {
  ParameterType type;
  std::vector<grammar::Conjunction> open;
  open.push_back(std::move(parameter));
  while (!open.empty()) {
    const grammar::Conjunction next = std::move(open.back());
    open.pop_back();
    if (next.types() == 0) continue;
    if (!next.forks().empty()) {
      for (grammar::Conjunction& branch : next.branches()) open.push_back(std::move(branch));
    } else if (const auto values = next.listed_values()) {
      for (const OrderedJson* value : *values) add_listed(*value, type, budget);
    } else {
      type.kinds |= kinds_of(next.types());
      type.is_any_boolean = type.is_any_boolean || (next.types() & grammar::kBoolean) != 0;
    }
  }
  if ((type.kinds & ParameterType::kString) != 0) type.is_any_boolean = false;
  return type;
}

}  // namespace

const ParameterType& ToolParameters::of(std::string_view name) const {
  static const ParameterType kUndeclared{.kinds = ParameterType::kAny};
  const auto found = declared.find(name);
  return found == declared.end() ? kUndeclared : found->second;
}

ToolParameters parameters_of(const Tool& tool, grammar::Budget& budget) {
  ToolParameters parameters;
  if (tool.parameters.empty()) return parameters;
  const grammar::SchemaOptions options{
      .field = "tools", .origin = "the parameters of tool " + tool.name, .lenient = true, .skips_limits = true};
  const grammar::Schema schema(tool.parameters, options, budget);
  grammar::Conjunction root(schema, grammar::kObject);
  root.add(schema.root());
  std::set<std::string> names = root.required();
  for (const grammar::Schema::Node part : root.parts()) {
    const grammar::Schema::Node declared = schema.find(part, "properties");
    if (declared == nullptr) continue;
    for (const auto& each : declared->items()) names.insert(each.key());
  }
  for (const std::string& name : names) parameters.declared[name] = type_of_parameter(root.property(name), budget);
  return parameters;
}

}  // namespace unspool
