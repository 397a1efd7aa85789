// Reads a schema: each keyword that asserts something is noted, or refused with its path.

#include <algorithm>
#include <cmath>

#include "base/printable.h"
#include "request/grammar/automata/pattern.h"
#include "request/grammar/schema.h"

namespace unspool::grammar {
namespace {

enum class Shape {
  kSchema,
  kSchemas,
  kSchemaOrSchemas,
  kNamedSchemas,
  kCount,
  kNumeric,
  kBound,
  kText,
  kNames,
  kList,
  kFlag,
  kTypeNames,
  kValue,
  kRefused
};

/// A keyword that is not here is an annotation, as the specification has it.
const std::map<std::string_view, Shape>& keyword_shapes() {
  using enum Shape;
  static const std::map<std::string_view, Shape> shapes{{"type", kTypeNames},
                                                        {"const", kValue},
                                                        {"enum", kList},
                                                        {"$ref", kText},
                                                        {"allOf", kSchemas},
                                                        {"anyOf", kSchemas},
                                                        {"oneOf", kSchemas},
                                                        {"not", kValue},
                                                        {"minimum", kNumeric},
                                                        {"maximum", kNumeric},
                                                        {"exclusiveMinimum", kBound},
                                                        {"exclusiveMaximum", kBound},
                                                        {"multipleOf", kNumeric},
                                                        {"minLength", kCount},
                                                        {"maxLength", kCount},
                                                        {"pattern", kText},
                                                        {"format", kText},
                                                        {"items", kSchemaOrSchemas},
                                                        {"prefixItems", kSchemas},
                                                        {"additionalItems", kSchema},
                                                        {"unevaluatedItems", kSchema},
                                                        {"minItems", kCount},
                                                        {"maxItems", kCount},
                                                        {"uniqueItems", kFlag},
                                                        {"properties", kNamedSchemas},
                                                        {"patternProperties", kNamedSchemas},
                                                        {"additionalProperties", kSchema},
                                                        {"unevaluatedProperties", kSchema},
                                                        {"propertyNames", kSchema},
                                                        {"required", kNames},
                                                        {"minProperties", kCount},
                                                        {"maxProperties", kCount},
                                                        {"if", kRefused},
                                                        {"then", kRefused},
                                                        {"else", kRefused},
                                                        {"contains", kRefused},
                                                        {"minContains", kRefused},
                                                        {"maxContains", kRefused},
                                                        {"dependencies", kRefused},
                                                        {"dependentRequired", kRefused},
                                                        {"dependentSchemas", kRefused},
                                                        {"$dynamicRef", kRefused},
                                                        {"$recursiveRef", kRefused},
                                                        {"extends", kRefused},
                                                        {"disallow", kRefused},
                                                        {"divisibleBy", kRefused}};
  return shapes;
}

bool is_limit(std::string_view keyword, Shape shape) {
  return shape == Shape::kCount || shape == Shape::kNumeric || shape == Shape::kBound || keyword == "format" ||
         keyword.starts_with("pattern");
}

bool is_schema(const OrderedJson& value) { return value.is_object() || value.is_boolean(); }

bool is_type_name(const OrderedJson& value) {
  static const std::set<std::string> names{"null", "boolean", "integer", "number", "string", "array", "object"};
  return value.is_string() && names.contains(value.get<std::string>());
}

/// What the value must be, or null if it is that.
const char* expected_of(Shape shape, const OrderedJson& value) {
  using enum Shape;
  const auto all = [&](auto test) { return std::all_of(value.begin(), value.end(), test); };
  const auto unless = [](bool is_right, const char* expected) { return is_right ? nullptr : expected; };
  switch (shape) {
    case kSchema: return unless(is_schema(value), "a schema");
    case kSchemas: return unless(value.is_array() && all(is_schema), "an array of schemas");
    case kSchemaOrSchemas: return unless(is_schema(value) || (value.is_array() && all(is_schema)), "a schema");
    case kNamedSchemas: return unless(value.is_object() && all(is_schema), "an object of schemas");
    case kCount:
      return unless(value.is_number() && value.get<double>() >= 0 && std::fmod(value.get<double>(), 1) == 0,
                    "a whole number, 0 or more");
    case kNumeric: return unless(value.is_number(), "a number");
    case kBound: return unless(value.is_number() || value.is_boolean(), "a number");
    case kText: return unless(value.is_string(), "a string");
    case kNames:
      return unless(value.is_array() && all([](const OrderedJson& each) { return each.is_string(); }),
                    "an array of strings");
    case kList: return unless(value.is_array(), "an array");
    case kFlag: return unless(value.is_boolean(), "true or false");
    case kTypeNames:
      return unless(is_type_name(value) || (value.is_array() && all(is_type_name)),
                    "null, boolean, integer, number, string, array or object, or an array of them");
    case kValue:
    case kRefused: break;
  }
  return nullptr;
}

std::string percent_decoded(std::string_view fragment) {
  std::string decoded;
  for (std::size_t i = 0; i < fragment.size(); ++i) {
    const std::string hex(fragment.substr(i + 1, 2));
    const bool is_escape =
        fragment[i] == '%' && hex.size() == 2 && hex.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
    decoded += is_escape ? static_cast<char>(std::stoi(hex, nullptr, 16)) : fragment[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace

Schema::Schema(std::string_view text, const SchemaOptions& options, Budget& budget)
    : options_(options), budget_(budget) {
  if (constexpr std::size_t kMostBytes = std::size_t{1} << 20; text.size() > kMostBytes) {
    stop(fmt::format("a schema may have {} bytes, not {}", kMostBytes, text.size()));
  }
  budget.spend(text.size());
  try {
    root_ = parse_ordered_json(text, options.origin);
  } catch (const InputError& error) {
    throw InputError(error.what(), options.field);
  }
  if (!is_schema(root_)) stop(R"(a schema must be an object, such as {"type":"object"})");
  paths_.emplace(&root_, "#");
  for (std::vector<Node> pending{&root_}; !pending.empty();) {
    const Node node = pending.back();
    pending.pop_back();
    if (keywords_.try_emplace(node).second && node->is_object()) check(node, pending);
  }
  for (const auto& [node, keywords] : keywords_) {
    depth_in_place(node, 0);
    const auto id = node->find("$id");
    if (node != &root_ && has_references_ && id != node->end() && id->is_string() &&
        !id->get<std::string>().starts_with('#')) {
      cannot_enforce(node, "$id", "a $ref is always read from the root");
    }
  }
}

void Schema::check(Node node, std::vector<Node>& pending) {
  const auto visit = [&](const OrderedJson& child, const std::string& path) {
    budget_.spend(path.size() / 8);
    paths_.try_emplace(&child, path);
    pending.push_back(&child);
  };
  for (const auto& [keyword, value] : node->get_ref<const OrderedJson::object_t&>()) {
    const auto known = keyword_shapes().find(keyword);
    if (known == keyword_shapes().end()) continue;
    const Shape shape = known->second;
    if (options_.skips_limits && is_limit(keyword, shape)) continue;
    const std::string path = paths_.at(node) + '/' + keyword;
    if (const char* expected = expected_of(shape, value)) {
      if (!options_.lenient) stop(fmt::format("{} must be {}", printable(path), expected));
      continue;
    }
    const std::string why = shape == Shape::kRefused ? "it is not supported" : check_keyword(node, keyword, value);
    if (!why.empty()) {
      cannot_enforce(node, keyword, why);
      continue;
    }
    if (keyword == "$ref") {
      const Node target = targets_.at(value.get<std::string>());
      keywords_.at(node).emplace(known->first, target);
      visit(*target, value.get<std::string>());
      continue;
    }
    keywords_.at(node).emplace(known->first, &value);
    if (shape == Shape::kSchema || (shape == Shape::kSchemaOrSchemas && !value.is_array())) {
      visit(value, path);
    } else if (shape == Shape::kSchemas || shape == Shape::kSchemaOrSchemas || shape == Shape::kNamedSchemas) {
      for (const auto& member : value.items()) visit(member.value(), path + '/' + member.key());
    }
  }
}

std::string Schema::check_keyword(Node node, const std::string& keyword, const OrderedJson& value) {
  const auto note_pattern = [&](const std::string& pattern) {
    if (!patterns_.contains(pattern)) patterns_.emplace(pattern, pattern_automaton(pattern, Match::kAnywhere, budget_));
  };
  try {
    if (keyword == "pattern") note_pattern(value.get<std::string>());
    if (keyword == "patternProperties") {
      for (const auto& member : value.items()) note_pattern(member.key());
    }
  } catch (const Unenforceable& why) {
    return why.what();
  }
  if (keyword == "$ref") return resolve(value);
  if (keyword == "multipleOf" && value.get<double>() <= 0) return "it must be above 0";
  if (keyword == "not" && !(value.is_boolean() || (value.is_object() && value.empty()))) return "it is not supported";
  if (keyword == "uniqueItems" && value.get<bool>()) return "a grammar cannot compare items";
  if (keyword.starts_with("unevaluated")) {
    for (const char* other : {"$ref", "allOf", "anyOf", "oneOf"}) {
      if (node->contains(other)) return fmt::format("it is not supported beside {}", other);
    }
  }
  if (keyword == "format" && !formats_.contains(value.get<std::string>())) {
    const auto name = value.get<std::string>();
    if (const std::optional<std::string> pattern = format_pattern(name)) {
      formats_.emplace(name, pattern_automaton(*pattern, Match::kWhole, budget_));
      return "";
    }
    // Formats are about strings, and zod gives the pattern of each that it invents.
    const auto type = node->find("type");
    const bool may_be_string = type == node->end() || type->dump().find("string") != std::string::npos;
    if (may_be_string && !node->contains("pattern")) return fmt::format("the format {} is not known", printable(name));
  }
  return "";
}

std::string Schema::resolve(const OrderedJson& reference) {
  has_references_ = true;
  const auto uri = reference.get<std::string>();
  if (targets_.contains(uri)) return "";
  if (uri != "#" && !uri.starts_with("#/")) return "only a JSON pointer within the schema, such as #/$defs/a, is read";
  try {
    OrderedJson::json_pointer pointer(percent_decoded(std::string_view(uri).substr(1)));
    const OrderedJson& target = std::as_const(root_).at(pointer);
    if (!is_schema(target)) return fmt::format("{} is not a schema", printable(uri));
    // Each key on the way was looked for among its neighbours.
    while (!pointer.empty()) {
      pointer.pop_back();
      budget_.spend(std::as_const(root_).at(pointer).size());
    }
    targets_.emplace(uri, &target);
    return "";
  } catch (const OrderedJson::exception&) {
    return fmt::format("{} is not in the schema", printable(uri));
  }
}

int Schema::depth_in_place(Node node, int depth) {
  constexpr int kDeepest = 32;
  auto known = depths_.find(node);
  if (known == depths_.end() && depth <= kDeepest) {
    int below = 0;
    if (const Node target = find(node, "$ref")) below = 1 + depth_in_place(target, depth + 1);
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      const Node list = find(node, keyword);
      if (list == nullptr) continue;
      for (const OrderedJson& child : *list) below = std::max(below, 1 + depth_in_place(&child, depth + 1));
    }
    known = depths_.emplace(node, below).first;
  }
  if (known == depths_.end() || known->second > kDeepest) {
    stop(fmt::format("at {}, $ref, allOf, anyOf and oneOf lead in a circle, or over {} deep",
                     printable(paths_.at(node)), kDeepest));
  }
  return known->second;
}

void Schema::cannot_enforce(Node node, std::string_view keyword, std::string_view why) const {
  if (!options_.lenient) stop(fmt::format("{} at {} cannot be enforced: {}", keyword, printable(paths_.at(node)), why));
}

void Schema::stop(std::string_view why) const { refuse_param(options_.field, "{}: {}", options_.origin, why); }

}  // namespace unspool::grammar
