#include "checkpoint/config.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"

namespace unspool {
namespace {

bool is_whole(const Json& value, std::uint64_t lowest, std::uint64_t highest) {
  return value.is_number_unsigned() && value.get<std::uint64_t>() >= lowest && value.get<std::uint64_t>() <= highest;
}

/// In ASCII, so that it can be cut anywhere.
std::string excerpt(const Json& value) {
  constexpr std::size_t kLongest = 80;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix)
    : object_(std::move(object)), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file) { return parse(read_json_text(file), file.string()); }

Config Config::parse(std::string_view text, std::string origin) {
  auto object = std::make_shared<const Json>(parse_json(text, origin));
  if (!object->is_object()) refuse("{}: expected a JSON object, not {}", origin, excerpt(*object));
  return {std::move(object), std::move(origin), ""};
}

const Json* Config::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() ? nullptr : &*found;
}

const Json& Config::require(std::string_view key) const {
  if (!has(key)) refuse("{}: {}{} is missing", origin_, prefix_, key);
  return *find(key);
}

void Config::reject(std::string_view key, std::string_view reason) const {
  const Json* value = find(key);
  refuse("{}: {}{} is {}, but {}", origin_, prefix_, key, value != nullptr ? excerpt(*value) : "left at its default",
         reason);
}

bool Config::has(std::string_view key) const { return find(key) != nullptr && !is_null(key); }

bool Config::is_null(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr && value->is_null();
}

int Config::size(std::string_view key, std::optional<int> fallback, int limit) const {
  if (!has(key) && fallback) return *fallback;
  const Json& value = require(key);
  if (!is_whole(value, 1, limit)) reject(key, fmt::format("it must be a whole number from 1 to {}", limit));
  return value.get<int>();
}

int Config::count(std::string_view key, int fallback) const {
  if (!has(key)) return fallback;
  const Json& value = require(key);
  if (!is_whole(value, 0, std::numeric_limits<int>::max())) reject(key, "it must be a whole number from 0 up");
  return value.get<int>();
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const Json& value = require(key);
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > std::numeric_limits<float>::max()) {
    reject(key, "it must be a number from 0 up, within the range of fp32");
  }
  return value.get<double>();
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value < std::numeric_limits<float>::min()) reject(key, "it must be above 0");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  const Json& value = require(key);
  if (!value.is_boolean()) reject(key, "it must be true or false");
  return value.get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (!has(key) && fallback) return std::string(*fallback);
  const Json& value = require(key);
  if (!value.is_string()) reject(key, "it must be a string");
  return value.get<std::string>();
}

std::vector<std::int64_t> Config::counts(std::string_view key) const {
  const Json& list = require(key);
  const auto is_count = [](const Json& item) { return is_whole(item, 0, std::numeric_limits<std::int64_t>::max()); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    reject(key, "it must be a list of whole numbers from 0 to 2^63 - 1");
  }
  return list.get<std::vector<std::int64_t>>();
}

std::vector<float> Config::factors(std::string_view key) const {
  const Json& list = require(key);
  const auto is_factor = [](const Json& item) {
    return item.is_number() && item.get<double>() >= std::numeric_limits<float>::min() &&
           item.get<double>() <= std::numeric_limits<float>::max();
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_factor)) {
    reject(key, "it must be a list of numbers above 0, within the range of fp32");
  }
  return list.get<std::vector<float>>();
}

std::vector<std::string> Config::texts(std::string_view key) const {
  if (!has(key)) return {};
  const Json& list = require(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_string(); })) {
    reject(key, "it must be a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

Config Config::section(std::string_view key) const {
  std::string prefix = fmt::format("{}{}.", prefix_, key);
  if (!has(key)) return {std::make_shared<const Json>(Json::object()), origin_, std::move(prefix)};
  const Json& value = require(key);
  if (!value.is_object()) reject(key, "it must be an object");
  return {std::shared_ptr<const Json>(object_, &value), origin_, std::move(prefix)};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  keys.reserve(object_->size());
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

Config Config::with(std::string_view key, const Json& value) const {
  auto object = std::make_shared<Json>(*object_);
  (*object)[std::string(key)] = value;
  return {std::move(object), origin_, prefix_};
}

Config Config::with_defaults(const Config& defaults) const {
  auto object = std::make_shared<Json>(*object_);
  for (const auto& item : defaults.json().items()) {
    if (!has(item.key())) (*object)[item.key()] = item.value();
  }
  return {std::move(object), origin_, prefix_};
}

DType Config::declared_type() const {
  const std::string_view key = has("dtype") ? "dtype" : "torch_dtype";
  const std::string name = text(key, "float32");
  if (name == "float32") return DType::kF32;
  if (name == "float16") return DType::kF16;
  if (name == "bfloat16") return DType::kBF16;
  reject(key, "only float32, float16 and bfloat16 are supported");
}

}  // namespace unspool
