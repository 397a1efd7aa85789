#include "jinja/values/print.h"

#include <fmt/core.h>

#include <cmath>

#include "jinja/values/characters.h"
#include "jinja/values/containers.h"

namespace unspool::jinja {
namespace {

void append_quoted(Text& out, const Value& string) {
  const std::string_view bytes = string.bytes();
  const bool doubled = bytes.find('\'') != std::string_view::npos && bytes.find('"') == std::string_view::npos;
  const bool untrusted = has_untrusted(string);
  if (string.is_markup()) out.append("Markup(", untrusted);
  out.append(doubled ? "\"" : "'", untrusted);
  append_escaped(
      out, string, [&](char32_t code) { return code == '\\' || (code == '\'' && !doubled) || !is_printable(code); },
      [](char32_t code) -> std::string {
        switch (code) {
          case '\\': return "\\\\";
          case '\'': return "\\'";
          case '\n': return "\\n";
          case '\r': return "\\r";
          case '\t': return "\\t";
          default: return python_escape(code);
        }
      });
  out.append(doubled ? "\"" : "'", untrusted);
  if (string.is_markup()) out.append(")", untrusted);
}

void append_items(Text& out, const Value& container, std::string_view open, std::string_view close) {
  const bool untrusted = container.is_untrusted();
  out.append(open, untrusted);
  for (size_t i = 0; i != item_count(container); ++i) {
    if (i > 0) out.append(", ", untrusted);
    append_repr(out, item_at(container, i));
    if (container.is(Kind::kDict)) {
      out.append(": ", untrusted);
      append_repr(out, container.as<Dict>().entries()[i].second);
    }
  }
  out.append(close, untrusted);
}

}  // namespace

std::string number_text(const Value& number) {
  const long double exact = number.to_number();
  if (number.is_integral()) {
    return exact < 0 ? std::to_string(number.to_int()) : std::to_string(static_cast<uint64_t>(exact));
  }
  if (std::isnan(exact)) return "nan";
  // fmt writes the shortest digits, and turns to an exponent where Python does.
  std::string digits = fmt::format("{}", static_cast<double>(exact));
  if (digits.find_first_of(".en") == std::string::npos) digits += ".0";
  return digits;
}

std::string python_escape(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

void append_repr(Text& out, const Value& value) {
  const Nesting nesting;
  const bool untrusted = value.is_untrusted();
  switch (value.kind()) {
    case Kind::kUndefined: return out.append("Undefined", untrusted);
    case Kind::kNone: return out.append("None", untrusted);
    case Kind::kBool: return out.append(truthy(value) ? "True" : "False", untrusted);
    case Kind::kInt:
    case Kind::kFloat: return out.append(number_text(value), untrusted);
    case Kind::kString: return append_quoted(out, value);
    case Kind::kList: return append_items(out, value, "[", "]");
    case Kind::kTuple: return append_items(out, value, "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::kDict: return append_items(out, value, "{", "}");
    case Kind::kKeys: return append_items(out, value, "dict_keys([", "])");
    case Kind::kValues: return append_items(out, value, "dict_values([", "])");
    case Kind::kItems: return append_items(out, value, "dict_items([", "])");
    // For most of the rest, Python prints an address.
    default: unsupported(fmt::format("printing a {}", value.type_name()));
  }
}

void append_str(Text& out, const Value& value) {
  if (value.is(Kind::kString)) return out.append(value);
  if (!value.is(Kind::kUndefined)) append_repr(out, value);
}

Value to_string(const Value& value) {
  if (value.is(Kind::kString)) return value;
  Text out;
  append_str(out, value);
  return std::move(out).finish();
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  Text out;
  append_escaped(
      out, to_string(value),
      [](char32_t code) { return code == '&' || code == '<' || code == '>' || code == '"' || code == '\''; },
      [](char32_t code) -> std::string_view {
        switch (code) {
          case '&': return "&amp;";
          case '<': return "&lt;";
          case '>': return "&gt;";
          case '"': return "&#34;";
          default: return "&#39;";
        }
      });
  return std::move(out).finish(true);
}

}  // namespace unspool::jinja
