#include "jinja/operations/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/values/compare.h"
#include "jinja/values/containers.h"
#include "jinja/values/iteration.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

Value borrow_string(const std::string& bytes, size_t& size) {
  if (text::valid_prefix_size(bytes) != bytes.size()) refuse("a variable holds text that is not valid UTF-8");
  size += bytes.size();
  return Value::string(bytes);
}

Value scalar_from_json(const nlohmann::ordered_json& json, size_t& size) {
  if (json.is_string()) return borrow_string(json.get_ref<const std::string&>(), size);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::natural(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  return json.is_number() ? Value::real(json.get<double>()) : Value::none();
}

std::string json_escape(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  switch (code) {
    case '"': return "\\\"";
    case '\\': return "\\\\";
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    case '\b': return "\\b";
    case '\f': return "\\f";
    default: break;
  }
  if (number < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
}

std::string json_scalar(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return truthy(value) ? "true" : "false";
  if (!value.is_number()) value.refuse_as("something that JSON can hold");
  if (std::isnan(value.to_number())) return "NaN";
  if (std::isinf(value.to_number())) return value.to_number() < 0 ? "-Infinity" : "Infinity";
  return number_text(value);
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, size_t level) {
    const Nesting nesting;
    if (value.is(Kind::kString)) return write_string(value);
    if (value.is_array() || value.is(Kind::kDict)) return write_container(value, level);
    out_.append(json_scalar(value), value.is_untrusted());
  }

 private:
  void write_string(const Value& string) {
    const bool untrusted = has_untrusted(string);
    const char32_t last_plain = style_.ensure_ascii ? U'~' : U'\U0010FFFF';
    out_.append("\"", untrusted);
    append_escaped(
        out_, string, [=](char32_t code) { return code < ' ' || code == '"' || code == '\\' || code > last_plain; },
        json_escape);
    out_.append("\"", untrusted);
  }

  void write_key(const Value& key) {
    if (key.is(Kind::kString)) return write_string(key);
    out_.append(fmt::format("\"{}\"", json_scalar(key)), key.is_untrusted());
  }

  void break_line(size_t level, bool untrusted) {
    if (!style_.indent) return;
    const Value indent = style_.indent->untrusted_if(untrusted);
    spend(level);
    out_.append("\n", untrusted);
    for (size_t i = 0; i < level; ++i) out_.append(indent);
  }

  void write_container(const Value& container, size_t level) {
    const bool dict = container.is(Kind::kDict);
    const bool untrusted = container.is_untrusted();
    const bool reordered = dict && style_.sort_keys;
    const Value order = reordered ? sorted(to_list(container), to_list(container), false) : container;
    const size_t count = item_count(container).value_or(0);
    out_.append(dict ? "{" : "[", untrusted);
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator.untrusted_if(untrusted));
      break_line(level + 1, untrusted);
      const Value item = item_at(order, i);
      if (!dict) {
        write(item, level + 1);
        continue;
      }
      write_key(item);
      out_.append(style_.key_separator.untrusted_if(untrusted));
      const Value* value = reordered ? container.as<Dict>().find(item) : &container.as<Dict>().entries()[i].second;
      if (value == nullptr) unsupported("sorting NaN");
      write(*value, level + 1);
    }
    if (count > 0) break_line(level, untrusted);
    out_.append(dict ? "}" : "]", untrusted);
  }

  Text& out_;
  const JsonStyle& style_;
};

}  // namespace

Value import_json(const nlohmann::ordered_json& json, bool untrusted, size_t& size) {
  const Nesting nesting;
  size += 32;
  if (json.is_array()) {
    List list;
    list.reserve(json.size());
    for (const auto& item : json) list.push(import_json(item, untrusted, size));
    return std::move(list).finish().untrusted_if(untrusted);
  }
  if (!json.is_object()) return scalar_from_json(json, size).untrusted_if(untrusted);
  Dict dict;
  dict.reserve(json.size());
  for (const auto& [key, item] : json.get_ref<const nlohmann::ordered_json::object_t&>()) {
    dict.set(borrow_string(key, size).untrusted_if(untrusted), import_json(item, untrusted, size));
  }
  return std::move(dict).finish().untrusted_if(untrusted);
}

Value dump_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value, 0);
  return std::move(out).finish();
}

}  // namespace unspool::jinja
