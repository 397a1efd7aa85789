#include "request/grammar/conjunction.h"

#include <algorithm>

namespace unspool::grammar {

void Conjunction::add(Node node) {
  schema_->budget().spend(1 + parts_.size() + forks_.size());
  types_ &= schema_->is_false(node) ? 0 : schema_->types(node);
  if (schema_->asserts(node) && std::ranges::count(parts_, node) == 0) parts_.push_back(node);
  if (const Node target = schema_->find(node, "$ref")) add(target);
  if (const Node all = schema_->find(node, "allOf")) {
    for (const OrderedJson& each : *all) add(&each);
  }
  for (const bool is_exclusive : {false, true}) {
    const Fork fork{node, is_exclusive};
    if (schema_->find(node, is_exclusive ? "oneOf" : "anyOf") != nullptr && std::ranges::count(forks_, fork) == 0) {
      forks_.push_back(fork);
    }
  }
  if (constexpr std::size_t kMostForks = 32; forks_.size() > kMostForks) {
    schema_->stop(fmt::format("at most {} of anyOf and oneOf may apply to one value", kMostForks));
  }
}

std::vector<Conjunction> Conjunction::branches() const {
  const Fork fork = forks_.front();
  std::vector<Conjunction> all;
  for (const OrderedJson& node : *schema_->find(fork.node, fork.is_exclusive ? "oneOf" : "anyOf")) {
    Conjunction& branch = all.emplace_back(*this);
    branch.forks_.erase(branch.forks_.begin());
    branch.add(&node);
  }
  return all;
}

bool Conjunction::has_exclusive_branches() const {
  constexpr int kDeepest = 8;
  const OrderedJson& nodes = *schema_->find(forks_.front().node, "oneOf");
  const std::vector<Conjunction> all = branches();
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      Conjunction both = all[i];
      both.add(&nodes[j]);
      if (!both.is_impossible(kDeepest)) return false;
    }
  }
  return true;
}

bool Conjunction::is_impossible(int depth) const {
  if (types_ == 0) return true;
  if (depth == 0) return false;
  if (const auto values = listed_values(); values && values->empty()) return true;
  const auto is_empty = [&](const char* least, const char* most) {
    const Counts range = counts(least, most);
    return range.most && *range.most < range.least;
  };
  Types left = types_;
  if ((left & kNumber) != 0 && has_no_number()) left &= ~kNumber;
  if ((left & kString) != 0 && is_empty("minLength", "maxLength")) left &= ~kString;
  if ((left & kArray) != 0 && is_empty("minItems", "maxItems")) left &= ~kArray;
  const auto lacks = [&](const std::string& name) { return property(name).is_impossible(depth / 2); };
  if (left == 0 || (left == kObject && std::ranges::any_of(required(), lacks))) return true;
  return !forks_.empty() &&
         std::ranges::all_of(branches(), [&](const Conjunction& each) { return each.is_impossible(depth - 1); });
}

bool Conjunction::has_no_number() const {
  const std::vector<NumberBound> all = bounds();
  schema_->budget().spend(all.size() * all.size());
  for (const NumberBound& lower : all) {
    for (const NumberBound& upper : all) {
      if (lower.is_upper || !upper.is_upper) continue;
      if (*lower.value == *upper.value ? lower.is_exclusive || upper.is_exclusive
                                       : lower.value->get<double>() > upper.value->get<double>()) {
        return true;
      }
    }
  }
  return false;
}

std::optional<std::vector<Conjunction::Node>> Conjunction::listed_values() const {
  for (const Node part : parts_) {
    std::vector<Node> values;
    if (const Node only = schema_->find(part, "const")) {
      values.push_back(only);
    } else if (const Node list = schema_->find(part, "enum")) {
      for (const OrderedJson& value : *list) values.push_back(&value);
    } else {
      continue;
    }
    std::erase_if(values, [&](Node value) {
      return (type_of(*value) & types_) == 0 ||
             !std::ranges::all_of(parts_, [&](Node each) { return schema_->admits(each, *value); });
    });
    return values;
  }
  return std::nullopt;
}

Conjunction::Counts Conjunction::counts(const char* least, const char* most) const {
  Counts range;
  for (const Node part : parts_) {
    if (const std::int64_t own = schema_->count(part, least).value_or(0); own > range.least) {
      range.least = own;
      range.least_in = part;
    }
    if (const auto own = schema_->count(part, most); own && (!range.most || *own < *range.most)) {
      range.most = own;
      range.most_in = part;
    }
  }
  return range;
}

std::vector<NumberBound> Conjunction::bounds() const {
  std::vector<NumberBound> all;
  for (const Node part : parts_) std::ranges::copy(schema_->bounds(part), std::back_inserter(all));
  return all;
}

std::set<std::string> Conjunction::required() const {
  std::set<std::string> names;
  for (const Node part : parts_) {
    const Node list = schema_->find(part, "required");
    if (list == nullptr) continue;
    schema_->budget().spend(8 * list->size());
    for (const OrderedJson& name : *list) names.insert(name.get<std::string>());
  }
  return names;
}

Conjunction Conjunction::property(const std::string& name) const {
  Conjunction value(*schema_);
  for (const Node part : parts_) {
    for (const Node node : schema_->property(part, name)) value.add(node);
    const Node names = schema_->find(part, "propertyNames");
    if (names != nullptr && !schema_->admits(names, OrderedJson(name))) value.restrict_to(0);
  }
  return value;
}

Conjunction Conjunction::item(std::size_t index) const {
  Conjunction value(*schema_);
  for (const Node part : parts_) {
    if (const Node node = schema_->item(part, index)) value.add(node);
  }
  return value;
}

}  // namespace unspool::grammar
