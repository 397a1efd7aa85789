#include "server/protocols/body.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"

namespace unspool::server {
namespace {

constexpr std::size_t kMostItems = 1024;
constexpr std::size_t kMostConversationItems = 65536;

bool fits_int(const OrderedJson& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return std::abs(number) <= std::numeric_limits<int>::max() && number == std::floor(number);
}

std::optional<Prompt> as_prompt(const OrderedJson& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), fits_int)) return std::nullopt;
  std::vector<TokenId> ids;
  ids.reserve(value.size());
  for (const OrderedJson& id : value) ids.push_back(id.get<TokenId>());
  return ids;
}

}  // namespace

// An editor that counts in UTF-16 may cut its text inside a pair of surrogates.
Body::Body(std::string_view json)
    : object_(std::make_shared<const OrderedJson>(parse_ordered_json(without_lone_surrogates(json), "the body"))) {
  if (!object_->is_object()) refuse("the body must be a JSON object, not a JSON {}", object_->type_name());
}

Body::Body(const Body& parent, const OrderedJson& object, std::string path)
    : object_(parent.object_, &object), path_(std::move(path)) {}

const OrderedJson* Body::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Body::refuse_type(std::string_view key, std::string_view expected) const {
  const std::string name = path_of(key);
  refuse_param(name, "{} must be {}", name, expected);
}

bool Body::flag(std::string_view key) const {
  const OrderedJson* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse_type(key, "true or false");
  return value != nullptr && value->get<bool>();
}

std::optional<int> Body::integer(std::string_view key) const {
  const OrderedJson* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!fits_int(*value)) refuse_type(key, "a whole number below 2^31");
  return value->get<int>();
}

std::optional<double> Body::number(std::string_view key) const {
  const OrderedJson* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) refuse_type(key, "a number");
  return value->get<double>();
}

std::string Body::text(std::string_view key) const {
  const OrderedJson* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_string()) refuse_type(key, "a string");
  return value->get<std::string>();
}

std::string Body::required_text(std::string_view key) const {
  if (!has(key)) refuse_param(path_of(key), "{} is missing", path_of(key));
  return text(key);
}

bool Body::is_text(std::string_view key) const {
  const OrderedJson* value = find(key);
  return value != nullptr && value->is_string();
}

std::vector<std::string> Body::texts(std::string_view key) const {
  std::vector<std::string> texts;
  const OrderedJson* value = find(key);
  if (value == nullptr) return texts;
  if (value->size() > kMostItems) refuse_type(key, fmt::format("at most {} strings", kMostItems));
  for (const OrderedJson& item : *value) {  // A single value iterates as a list of one.
    if (item.is_null()) continue;
    if (value->is_object() || !item.is_string()) refuse_type(key, "a string or an array of strings");
    texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::optional<Body> Body::object(std::string_view key) const {
  const OrderedJson* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse_type(key, "an object");
  return Body(*this, *value, fmt::format("{}{}.", path_, key));
}

std::vector<Body> Body::objects(std::string_view key) const {
  std::vector<Body> objects;
  const OrderedJson* value = find(key);
  if (value == nullptr) return objects;
  if (!value->is_array() || value->size() > kMostItems) {
    refuse_type(key, fmt::format("an array of at most {} objects", kMostItems));
  }
  for (const OrderedJson& item : *value) {
    if (item.is_null()) continue;
    if (!item.is_object()) refuse_type(key, "an array of objects");
    objects.push_back(Body(*this, item, fmt::format("{}{}.", path_, key)));
  }
  return objects;
}

std::vector<Body> Body::items(std::string_view key) const {
  std::vector<Body> all;
  const OrderedJson* value = find(key);
  if (value == nullptr) return all;
  if (!value->is_array() || value->size() > kMostConversationItems) {
    refuse_type(key, fmt::format("an array of at most {} objects", kMostConversationItems));
  }
  all.reserve(value->size());
  for (const OrderedJson& item : *value) {
    if (!item.is_object()) refuse_type(fmt::format("{}[{}]", key, all.size()), "an object");
    all.push_back(Body(*this, item, fmt::format("{}{}[{}].", path_, key, all.size())));
  }
  return all;
}

std::string Body::json() const { return object_->dump(); }

std::vector<Prompt> Body::prompts(std::string_view key, int most) const {
  constexpr std::string_view kExpected = "a string, an array of token ids, or an array of either";
  const OrderedJson* value = find(key);
  if (value == nullptr) refuse_param(std::string(key), "{} is missing", key);
  std::vector<Prompt> prompts;
  if (std::optional<Prompt> single = as_prompt(*value)) {
    prompts.push_back(std::move(*single));
    return prompts;
  }
  if (!value->is_array()) refuse_type(key, kExpected);
  for (const OrderedJson& item : *value) {
    std::optional<Prompt> prompt = as_prompt(item);
    if (!prompt) refuse_type(key, kExpected);
    if (std::ssize(prompts) == most) {
      refuse_param(std::string(key), "a request may hold {} prompts, not {}", most, value->size());
    }
    prompts.push_back(std::move(*prompt));
  }
  return prompts;
}

}  // namespace unspool::server
