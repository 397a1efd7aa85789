#include "jinja/operations/format.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/printable.h"
#include "jinja/operations/numbers.h"
#include "jinja/operations/strings.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

struct Conversion {
  bool left = false;
  bool zeros = false;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

int64_t read_count(std::string_view pattern, size_t& at) {
  const size_t end = std::min(pattern.find_first_not_of("0123456789", at), pattern.size());
  const size_t begin = std::exchange(at, end);
  return parse_int(pattern.substr(begin, end - begin)).value_or(0);
}

Conversion read_conversion(std::string_view pattern, size_t& at) {
  Conversion conversion;
  for (; at < pattern.size() && (pattern[at] == '-' || pattern[at] == '0'); ++at) {
    (pattern[at] == '-' ? conversion.left : conversion.zeros) = true;
  }
  conversion.width = read_count(pattern, at);
  if (pattern.substr(at).starts_with('.')) conversion.precision = read_count(pattern, ++at);
  if (at == pattern.size()) refuse("a format ends inside a conversion");
  conversion.type = pattern[at++];
  if (std::string_view("srdif").find(conversion.type) == std::string_view::npos) {
    unsupported(fmt::format("'{}' in a conversion with %", printable({&conversion.type, 1})));
  }
  return conversion;
}

Value shown(const Value& value, bool as_repr, bool escaped) {
  if (!as_repr) return escaped ? escape_html(value) : to_string(value);
  Text out;
  append_repr(out, value);
  const Value repr = std::move(out).finish();
  return escaped ? escape_html(repr) : repr;
}

Value convert(const Conversion& conversion, const Value& value, bool escaped) {
  if (conversion.type == 's' || conversion.type == 'r') {
    const Value whole = shown(value, conversion.type == 'r', escaped);
    return conversion.precision ? whole.window(0, character_offset(whole.bytes(), *conversion.precision)) : whole;
  }
  if (escaped) unsupported("a number in a format that is marked safe");
  const auto number = static_cast<double>(value.to_number());
  Text out;
  if (conversion.type == 'f') {
    out.append(std::isfinite(number) ? fixed_digits(number, conversion.precision.value_or(6)) : number_text(value),
               value.is_untrusted());
  } else {
    if (conversion.precision) unsupported("a precision for %d");
    out.append(number_text(value.is_integral() ? value : Value::integer(truncate_to_int(number))),
               value.is_untrusted());
  }
  return std::move(out).finish();
}

void append_padded(Text& out, const Conversion& conversion, const Value& field, bool untrusted) {
  const int64_t padding = conversion.width - static_cast<int64_t>(count_characters(field.bytes()));
  const bool zeros = conversion.zeros && !conversion.left && conversion.type != 's' && conversion.type != 'r';
  const size_t size = field.bytes().size();
  const size_t before = conversion.left ? size : zeros && field.bytes().starts_with('-') ? 1 : 0;
  out.append(field.window(0, before));
  for (int64_t i = 0; i < padding; ++i) out.append(zeros ? "0" : " ", untrusted);
  out.append(field.window(before, size));
}

const Value& named_field(const Value& values, const Value& name) {
  if (!values.is(Kind::kDict)) values.refuse_as("a dict");
  const Value* found = values.as<Dict>().find(name);
  if (found == nullptr) refuse("a format has no value for '{}'", printable(name.bytes()));
  return *found;
}

}  // namespace

Value format_percent(const Value& pattern, const Value& values) {
  const std::string_view bytes = pattern.bytes();
  const std::span<const Value> queue = values.is(Kind::kTuple) ? values.items() : std::span<const Value>(&values, 1);
  spend_on_bytes(bytes.size());
  Text out;
  size_t used = 0;
  size_t at = 0;
  for (size_t sign = 0; (sign = bytes.find('%', at)) != std::string_view::npos;) {
    const bool doubled = bytes.substr(sign).starts_with("%%");
    out.append(pattern.window(at, sign + (doubled ? 1 : 0)));
    at = sign + (doubled ? 2 : 1);
    if (doubled) continue;
    const Value* value = nullptr;
    if (bytes.substr(at).starts_with('(')) {
      const size_t close = bytes.find_first_of("()", at + 1);
      if (close == std::string_view::npos || bytes[close] == '(') unsupported("a format with this parenthesis");
      value = &named_field(values, pattern.window(at + 1, close));
      at = close + 1;
      used = queue.size();
    } else {
      if (used == queue.size()) refuse("a format has too few values");
      value = &queue[used++];
    }
    const Conversion conversion = read_conversion(bytes, at);
    const Value field = convert(conversion, *value, pattern.is_markup());
    append_padded(out, conversion, field, has_untrusted(field) || has_untrusted(pattern.window(sign, at)));
  }
  // Python takes whatever else can be indexed for a mapping, which need not be used.
  const bool mapping =
      values.is(Kind::kDict) || values.is(Kind::kList) || values.is(Kind::kRange) || values.is(Kind::kUndefined);
  if (used < queue.size() && !mapping) refuse("a format has too many values");
  out.append(pattern.window(at, bytes.size()));
  return std::move(out).finish(pattern.is_markup());
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.bytes();
  spend(bytes.size() / 4);
  Dict by_name;
  for (const Entry& entry : arguments.keywords) by_name.set(entry.first, entry.second);
  const Value keywords = std::move(by_name).finish();
  Text out;
  size_t counted = 0;
  bool numbered = false;
  size_t at = 0;
  for (size_t open = 0; (open = bytes.find_first_of("{}", at)) != std::string_view::npos;) {
    const bool doubled = open + 1 < bytes.size() && bytes[open + 1] == bytes[open];
    out.append(pattern.window(at, open + (doubled ? 1 : 0)));
    at = open + 2;
    if (doubled) continue;
    const size_t close = bytes.find('}', open);
    if (close == open || close == std::string_view::npos) refuse("a format has a brace without its partner");
    at = close + 1;
    std::string_view name = bytes.substr(open + 1, close - open - 1);
    const bool as_repr = name.ends_with("!r");
    const bool as_str = name.ends_with("!s");
    if (as_repr || as_str) name.remove_suffix(2);
    if (name.find_first_of("{:!.[") != std::string_view::npos) {
      unsupported(fmt::format("the field '{}' in format()", printable(bytes.substr(open, at - open))));
    }
    const Value* value = nullptr;
    if (size_t end = 0; name.find_first_not_of("0123456789") == std::string_view::npos) {
      numbered = numbered || !name.empty();
      const size_t index = name.empty() ? counted++ : static_cast<size_t>(read_count(name, end));
      if (numbered && counted > 0) refuse("a format has fields with and without numbers");
      if (index >= arguments.positional.size()) refuse("a format has too few values");
      value = &arguments.positional[index];
    } else {
      value = &named_field(keywords, Value::string(name));
    }
    out.append(shown(as_str ? value->with_markup(false) : *value, as_repr, pattern.is_markup()));
  }
  out.append(pattern.window(at, bytes.size()));
  return std::move(out).finish(pattern.is_markup());
}

}  // namespace unspool::jinja
