// What a node's keywords mean, in drafts 4 to 2020-12.

#include "request/grammar/schema.h"

#include <algorithm>
#include <cmath>

namespace unspool::grammar {
namespace {

/// Holds every 64-bit integer and every double exactly.
long double exact_value(const OrderedJson& number) {
  if (number.is_number_unsigned()) return number.get<std::uint64_t>();
  return number.is_number_integer() ? static_cast<long double>(number.get<std::int64_t>()) : number.get<double>();
}

}  // namespace

Types type_of(const OrderedJson& value) {
  if (value.is_number()) return std::fmod(value.get<double>(), 1) == 0 ? kInteger : kFraction;
  return value.is_null()      ? kNull
         : value.is_boolean() ? kBoolean
         : value.is_string()  ? kString
         : value.is_array()   ? kArray
                              : kObject;
}

bool same_value(const OrderedJson& left, const OrderedJson& right) {
  if (left.is_primitive() || right.is_primitive()) return left == right;
  return left.size() == right.size() && Json(left) == Json(right);
}

Schema::Node Schema::find(Node node, std::string_view keyword) const {
  budget_.spend(4);
  const auto& keywords = keywords_.at(node);
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? nullptr : found->second;
}

std::optional<std::int64_t> Schema::count(Node node, std::string_view keyword) const {
  constexpr double kLongerThanAnyOutput = 1e9;
  const Node value = find(node, keyword);
  if (value == nullptr) return std::nullopt;
  return static_cast<std::int64_t>(std::min(value->get<double>(), kLongerThanAnyOutput));
}

bool Schema::is_false(Node node) const {
  const auto is_literal_false = [](Node each) { return each->is_boolean() && !each->get<bool>(); };
  const Node negated = find(node, "not");
  return is_literal_false(node) || (negated != nullptr && !is_literal_false(negated));
}

bool Schema::asserts(Node node) const {
  return std::ranges::any_of(keywords_.at(node), [](const auto& entry) {
    return entry.first != "$ref" && entry.first != "allOf" && entry.first != "anyOf" && entry.first != "oneOf";
  });
}

Types Schema::types(Node node) const {
  static const std::map<std::string, Types> named{{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                                                  {"number", kNumber}, {"string", kString},   {"array", kArray},
                                                  {"object", kObject}};
  const Node type = find(node, "type");
  if (type == nullptr) return kAnyType;
  budget_.spend(type->size());
  Types all = 0;
  for (const OrderedJson& name : *type) all |= named.at(name.get<std::string>());  // A string is a list of one.
  return all;
}

Types Schema::implied_types(Node node) const {
  Types all = 0;
  for (const auto& [keyword, value] : keywords_.at(node)) {
    if (keyword.ends_with("imum") || keyword == "multipleOf") all |= kNumber;
    if (keyword.ends_with("Length") || keyword == "pattern" || keyword == "format") all |= kString;
    if (keyword.ends_with("tems")) all |= kArray;
    if (keyword.ends_with("roperties") || keyword == "required" || keyword == "propertyNames") all |= kObject;
  }
  return all;
}

std::vector<NumberBound> Schema::bounds(Node node) const {
  std::vector<NumberBound> all;
  for (const bool is_upper : {false, true}) {
    const Node exclusive = find(node, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    const bool is_flag = exclusive != nullptr && exclusive->is_boolean();
    if (const Node bound = find(node, is_upper ? "maximum" : "minimum")) {
      all.push_back({bound, is_upper, is_flag && exclusive->get<bool>()});
    }
    if (exclusive != nullptr && !is_flag) all.push_back({exclusive, is_upper, true});
  }
  return all;
}

std::vector<const Automaton*> Schema::patterns(Node node) const {
  std::vector<const Automaton*> all;
  if (const Node pattern = find(node, "pattern")) all.push_back(&patterns_.at(pattern->get_ref<const std::string&>()));
  if (const Node format = find(node, "format")) {
    const auto known = formats_.find(format->get_ref<const std::string&>());
    if (known != formats_.end()) all.push_back(&known->second);
  }
  return all;
}

std::vector<std::pair<const Automaton*, Schema::Node>> Schema::name_patterns(Node node) const {
  std::vector<std::pair<const Automaton*, Node>> all;
  if (const Node patterns = find(node, "patternProperties")) {
    budget_.spend(8 * patterns->size());
    for (const auto& member : patterns->items()) all.emplace_back(&patterns_.at(member.key()), &member.value());
  }
  return all;
}

Schema::Node Schema::other_properties(Node node) const {
  // Without the patterns, which a lenient reading may have dropped, it is not known which names are others.
  if (node->contains("patternProperties") && find(node, "patternProperties") == nullptr) return nullptr;
  const Node additional = find(node, "additionalProperties");
  return additional != nullptr ? additional : find(node, "unevaluatedProperties");
}

std::vector<Schema::Node> Schema::property(Node node, const std::string& name) const {
  std::vector<Node> all;
  if (const Node declared = find(node, "properties")) {
    budget_.spend(declared->size() / 2);
    if (const auto found = declared->find(name); found != declared->end()) all.push_back(&*found);
  }
  for (const auto& [names, child] : name_patterns(node)) {
    budget_.spend(name.size());
    if (names->matches(name)) all.push_back(child);
  }
  if (const Node other = all.empty() ? other_properties(node) : nullptr) all.push_back(other);
  return all;
}

std::size_t Schema::prefix_items(Node node) const {
  const Node items = find(node, "items");
  const Node prefix = items != nullptr && items->is_array() ? items : find(node, "prefixItems");
  return prefix == nullptr ? 0 : prefix->size();
}

Schema::Node Schema::item(Node node, std::size_t index) const {
  const Node items = find(node, "items");
  const bool is_tuple = items != nullptr && items->is_array();
  if (index < prefix_items(node)) return &(is_tuple ? items : find(node, "prefixItems"))->at(index);
  const Node rest = is_tuple ? find(node, "additionalItems") : items;
  return rest != nullptr ? rest : find(node, "unevaluatedItems");
}

bool Schema::admits(Node node, const OrderedJson& value) const {
  if (is_false(node) || (types(node) & type_of(value)) == 0) return false;
  const auto equals = [&](const OrderedJson& other) {
    budget_.spend(value.is_structured() && other.is_structured() ? value.dump().size() + other.dump().size() : 1);
    return same_value(value, other);
  };
  if (const Node only = find(node, "const"); only != nullptr && !equals(*only)) return false;
  // A value that is itself in the list need not be looked for.
  if (const Node list = find(node, "enum")) {
    const auto& values = list->get_ref<const OrderedJson::array_t&>();
    const bool is_own = std::less_equal()(values.data(), &value) && std::less()(&value, values.data() + values.size());
    if (!is_own && std::none_of(values.begin(), values.end(), equals)) return false;
  }
  if (const Node target = find(node, "$ref"); target != nullptr && !admits(target, value)) return false;
  for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
    const Node list = find(node, keyword);
    if (list == nullptr) continue;
    const auto passed =
        std::count_if(list->begin(), list->end(), [&](const OrderedJson& each) { return admits(&each, value); });
    if (keyword == "allOf" ? passed < std::ssize(*list) : passed == 0 || (keyword == "oneOf" && passed > 1))
      return false;
  }
  return value.is_number() ? admits_number(node, value) : admits_members(node, value);
}

bool Schema::admits_number(Node node, const OrderedJson& value) const {
  const long double number = exact_value(value);
  for (const NumberBound& bound : bounds(node)) {
    const long double limit = exact_value(*bound.value);
    if (number == limit ? bound.is_exclusive : (number < limit) != bound.is_upper) return false;
  }
  const Node step = find(node, "multipleOf");
  // The tolerance is for steps such as 0.1, which no double holds.
  return step == nullptr || std::abs(std::remainder(number, exact_value(*step))) <= 1e-9L * exact_value(*step);
}

bool Schema::admits_members(Node node, const OrderedJson& value) const {
  const auto has_size = [&](std::size_t size, const char* least, const char* most) {
    const auto have = static_cast<std::int64_t>(size);
    return have >= count(node, least).value_or(0) && have <= count(node, most).value_or(have);
  };
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    budget_.spend(text.size());
    return has_size(characters_of(text).size(), "minLength", "maxLength") &&
           std::ranges::all_of(patterns(node), [&](const Automaton* each) { return each->matches(text); });
  }
  if (value.is_array()) {
    for (std::size_t i = 0; i < value.size(); ++i) {
      if (const Node child = item(node, i); child != nullptr && !admits(child, value[i])) return false;
    }
    return has_size(value.size(), "minItems", "maxItems");
  }
  if (!value.is_object()) return true;
  const Node names = find(node, "propertyNames");
  for (const auto& member : value.items()) {
    if (names != nullptr && !admits(names, OrderedJson(member.key()))) return false;
    for (const Node child : property(node, member.key())) {
      if (!admits(child, member.value())) return false;
    }
  }
  if (const Node required = find(node, "required")) {
    budget_.spend(required->size() * (1 + value.size()));
    const auto is_there = [&](const OrderedJson& name) { return value.contains(name.get<std::string>()); };
    if (!std::all_of(required->begin(), required->end(), is_there)) return false;
  }
  return has_size(value.size(), "minProperties", "maxProperties");
}

}  // namespace unspool::grammar
