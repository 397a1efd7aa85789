// The members of GgufFile that read a key's value.

#include <algorithm>
#include <array>
#include <limits>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/printable.h"
#include "checkpoint/gguf/gguf_file.h"

namespace unspool {
namespace {

using GgufValueType = GgufValue::Type;

bool is_gguf_text(GgufValueType type) { return type == GgufValueType::kString; }
bool is_gguf_number(GgufValueType type) { return !is_gguf_text(type); }
bool is_gguf_integer(GgufValueType type) {
  return is_gguf_number(type) && type != GgufValueType::kF32 && type != GgufValueType::kF64;
}

template <class T>
T gguf_element(const GgufValue& value, std::size_t index) {
  return Bytes(value.bytes).read<T>(index * sizeof(T), "a value");
}

/// One that is too large becomes the largest.
std::int64_t gguf_integer_at(const GgufValue& value, std::size_t index) {
  switch (value.type) {
    case GgufValueType::kI8: return gguf_element<std::int8_t>(value, index);
    case GgufValueType::kU16: return gguf_element<std::uint16_t>(value, index);
    case GgufValueType::kI16: return gguf_element<std::int16_t>(value, index);
    case GgufValueType::kU32: return gguf_element<std::uint32_t>(value, index);
    case GgufValueType::kI32: return gguf_element<std::int32_t>(value, index);
    case GgufValueType::kI64: return gguf_element<std::int64_t>(value, index);
    case GgufValueType::kU64:
      return static_cast<std::int64_t>(
          std::min<std::uint64_t>(gguf_element<std::uint64_t>(value, index), std::numeric_limits<std::int64_t>::max()));
    default: return gguf_element<std::uint8_t>(value, index);
  }
}

double gguf_number_at(const GgufValue& value, std::size_t index) {
  if (value.type == GgufValueType::kF32) return gguf_element<float>(value, index);
  if (value.type == GgufValueType::kF64) return gguf_element<double>(value, index);
  return static_cast<double>(gguf_integer_at(value, index));
}

std::string describe_gguf_value(const GgufValue& value) {
  if (value.is_array)
    return fmt::format("an array of {} {}", value.count, is_gguf_text(value.type) ? "strings" : "numbers");
  if (is_gguf_text(value.type)) return '"' + printable(value.bytes.substr(sizeof(std::uint64_t))) + '"';
  if (value.type == GgufValueType::kBool) return gguf_integer_at(value, 0) != 0 ? "true" : "false";
  if (is_gguf_integer(value.type)) return std::to_string(gguf_integer_at(value, 0));
  return fmt::format("{:g}", gguf_number_at(value, 0));
}

}  // namespace

std::size_t GgufValue::element_bytes() const {
  constexpr std::array<std::size_t, 13> kBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  return kBytes.at(static_cast<std::size_t>(type));
}

const GgufValue* GgufFile::find(std::string_view key, bool as_array, bool (*accepts)(GgufValue::Type),
                                std::string_view expected) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return nullptr;
  const GgufValue& value = found->second;
  if (value.is_array != as_array || (value.count > 0 && !accepts(value.type))) {
    reject(key, fmt::format("it must be {}", expected));
  }
  return &value;
}

void GgufFile::reject(std::string_view key, std::string_view reason) const {
  const auto found = values_.find(key);
  refuse("{}: {} is {}, but {}", origin_, printable(key),
         found == values_.end() ? "missing" : describe_gguf_value(found->second), reason);
}

bool GgufFile::is_array(std::string_view key) const { return has(key) && values_.at(key).is_array; }

bool GgufFile::is_number(std::string_view key) const {
  return has(key) && !is_array(key) && is_gguf_number(values_.at(key).type);
}

std::size_t GgufFile::length(std::string_view key) const { return has(key) ? values_.at(key).count : 0; }

std::vector<std::string_view> GgufFile::keys() const {
  std::vector<std::string_view> names;
  names.reserve(values_.size());
  for (const auto& entry : values_) names.push_back(entry.first);
  return names;
}

std::optional<std::string_view> GgufFile::text(std::string_view key) const {
  const GgufValue* value = find(key, false, is_gguf_text, "a string");
  return value != nullptr ? std::optional(value->bytes.substr(sizeof(std::uint64_t))) : std::nullopt;
}

std::optional<std::int64_t> GgufFile::integer(std::string_view key) const {
  const GgufValue* value = find(key, false, is_gguf_integer, "a whole number");
  return value != nullptr ? std::optional(gguf_integer_at(*value, 0)) : std::nullopt;
}

std::optional<double> GgufFile::number(std::string_view key) const {
  const GgufValue* value = find(key, false, is_gguf_number, "a number");
  return value != nullptr ? std::optional(gguf_number_at(*value, 0)) : std::nullopt;
}

std::optional<bool> GgufFile::flag(std::string_view key) const {
  const GgufValue* value = find(key, false, is_gguf_integer, "true or false");
  return value != nullptr ? std::optional(gguf_integer_at(*value, 0) != 0) : std::nullopt;
}

std::vector<std::string_view> GgufFile::texts(std::string_view key) const {
  const GgufValue* value = find(key, true, is_gguf_text, "an array of strings");
  if (value == nullptr) return {};
  std::vector<std::string_view> items(value->count);
  std::string_view rest = value->bytes;
  for (std::string_view& item : items) {
    item = rest.substr(sizeof(std::uint64_t), Bytes(rest).read<std::uint64_t>(0, key));
    rest.remove_prefix(sizeof(std::uint64_t) + item.size());
  }
  return items;
}

std::vector<std::int64_t> GgufFile::integers(std::string_view key) const {
  const GgufValue* value = find(key, true, is_gguf_integer, "an array of whole numbers");
  if (value == nullptr) return {};
  std::vector<std::int64_t> items(value->count);
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = gguf_integer_at(*value, i);
  return items;
}

std::vector<float> GgufFile::numbers(std::string_view key) const {
  const GgufValue* value = find(key, true, is_gguf_number, "an array of numbers");
  if (value == nullptr) return {};
  std::vector<float> items(value->count);
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = static_cast<float>(gguf_number_at(*value, i));
  return items;
}

}  // namespace unspool
