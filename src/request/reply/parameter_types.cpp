#include "request/reply/parameter_types.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/json.h"

namespace unspool {
namespace {

unsigned kinds_named(const Json& name) {
  using enum ParameterType::Kind;
  constexpr auto kNames = std::to_array<std::pair<std::string_view, unsigned>>({{"string", kString},
                                                                                {"integer", kInteger},
                                                                                {"number", kInteger | kFraction},
                                                                                {"boolean", kBoolean},
                                                                                {"null", kNull},
                                                                                {"array", kArray},
                                                                                {"object", kObject}});
  for (const auto& [known, kinds] : kNames) {
    if (name.is_string() && name.get_ref<const std::string&>() == known) return kinds;
  }
  return kAny;
}

/// The schemas that `schema` comes down to, through $ref, anyOf, oneOf and allOf.
std::vector<const Json*> branches_of(const Json& schema, const Json& root) {
  std::vector<const Json*> branches;
  std::vector<const Json*> open = {&schema};
  std::set<const Json*> seen;
  while (!open.empty()) {
    const Json& next = *open.back();
    open.pop_back();
    if (!seen.insert(&next).second) continue;
    const std::size_t before = open.size();
    if (next.contains("$ref") && next["$ref"].is_string() &&
        next["$ref"].get_ref<const std::string&>().starts_with('#')) {
      try {
        open.push_back(&root.at(Json::json_pointer(next["$ref"].get<std::string>().substr(1))));
      } catch (const Json::exception&) {
        // The grammar says what is wrong with it.
      }
    }
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      if (!next.contains(keyword) || !next[keyword].is_array()) continue;
      for (const Json& member : next[keyword]) open.push_back(&member);
    }
    if (open.size() == before || next.contains("type") || next.contains("properties")) branches.push_back(&next);
  }
  return branches;
}

void add_value(const Json& value, ParameterType& type) {
  if (value.is_string()) {
    type.words.push_back(value.get<std::string>());
  } else {
    type.kinds |= kinds_named(value.type_name());
  }
}

void add_types(const Json& schema, const Json& root, ParameterType& type) {
  for (const Json* each : branches_of(schema, root)) {
    const Json& branch = *each;
    if (branch.contains("const")) {
      add_value(branch["const"], type);
    } else if (branch.contains("enum")) {
      for (const Json& value : branch["enum"]) add_value(value, type);
    } else if (branch.contains("type")) {
      // Iterating a string gives the string.
      for (const Json& name : branch["type"]) type.kinds |= kinds_named(name);
      type.is_any_boolean = (type.kinds & ParameterType::kBoolean) != 0;
    } else {
      type.kinds |= ParameterType::kAny;
    }
  }
  if ((type.kinds & ParameterType::kString) != 0) type.is_any_boolean = false;
}

}  // namespace

const ParameterType& ToolParameters::of(std::string_view name) const {
  const auto found = declared.find(name);
  return found == declared.end() ? others : found->second;
}

ToolParameters parameters_of(const Tool& tool) {
  ToolParameters parameters;
  if (tool.parameters.empty()) return parameters;
  const Json root = parse_json(tool.parameters, "tools");
  for (const Json* each : branches_of(root, root)) {
    const Json& branch = *each;
    if (branch.contains("additionalProperties") && branch["additionalProperties"].is_object()) {
      parameters.others = {};
      add_types(branch["additionalProperties"], root, parameters.others);
    }
    if (!branch.contains("properties") || !branch["properties"].is_object()) continue;
    for (const auto& property : branch["properties"].items()) {
      add_types(property.value(), root, parameters.declared[property.key()]);
    }
  }
  return parameters;
}

}  // namespace unspool
