#include "jinja/builtins/filters.h"

#include <cmath>
#include <map>

#include "base/fail.h"
#include "jinja/operations/arithmetic.h"
#include "jinja/operations/format.h"
#include "jinja/operations/json.h"
#include "jinja/operations/numbers.h"
#include "jinja/operations/strings.h"
#include "jinja/values/characters.h"
#include "jinja/values/iteration.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

Value indentation(const Value& width) {
  return width.is(Kind::kString) ? width : apply(Operator::kMultiply, Value::string(" "), width);
}

Value filter_tojson(const Value& input, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style;
  style.ensure_ascii = switched_on(ensure_ascii);
  style.sort_keys = switched_on(sort_keys);
  if (given(indent) && !input.is(Kind::kString)) style.indent = indentation(*indent);
  style.item_separator = Value::string(style.indent ? "," : ", ");
  style.key_separator = Value::string(": ");
  if (given(separators)) {
    const Value both = unpack(*separators, 2);
    style.item_separator = both.items()[0];
    style.key_separator = both.items()[1];
  }
  return dump_json(input, style);
}

Value filter_default(const Value& input, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.bind({"default_value", "boolean"});
  if (!input.is(Kind::kUndefined) && (!switched_on(boolean) || truthy(input))) return input;
  return fallback != nullptr ? *fallback : Value::string("");
}

Value filter_trim(const Value& input, const Arguments& arguments) {
  return strip(to_string(input), arguments.bind({"chars"})[0], true, true);
}

Value filter_replace(const Value& input, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({"old", "new", "count"}, 2);
  return replace(to_string(input).with_markup(false), to_string(*old), to_string(*replacement),
                 given(count) ? count->to_int() : -1);
}

Value filter_indent(const Value& input, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({"width", "first", "blank"});
  const Value indent = indentation(width != nullptr ? *width : Value::integer(4));
  if (indent.is_markup() && !input.is_markup()) unsupported("an indentation that is marked safe");
  const Value ended = Text::concatenate(input, Value::string("\n"));
  const Value lines = split_lines(ended, false);
  const Value whole_lines = split_lines(ended, true);
  Text out;
  for (size_t i = 0; i < lines.items().size(); ++i) {
    const Value& line = lines.items()[i];
    if (i == 0 ? switched_on(first) : switched_on(blank) || truthy(line)) out.append(indent);
    out.append(line);
    const Value& whole = whole_lines.items()[i];
    if (i + 1 < lines.items().size()) {
      out.append("\n", has_untrusted(whole.window(line.bytes().size(), whole.bytes().size())));
    }
  }
  return std::move(out).finish(input.is_markup());
}

// Its words are not those of str.title().
Value filter_title(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  const Value string = to_string(input);
  const std::string_view bytes = string.bytes();
  Text out;
  size_t word = 0;
  for (size_t at = 0; at < bytes.size();) {
    spend(1);
    const text::Character next = text::first_character(bytes.substr(at));
    const bool ends_word = is_space(next.code) || std::string_view("-({[<").find(bytes[at]) != std::string_view::npos;
    at += next.size;
    if (!ends_word && at < bytes.size()) continue;
    const size_t second = word + character_offset(bytes.substr(word), 1);
    out.append(change_case(string.window(word, second), Case::kUpper));
    out.append(change_case(string.window(second, at), Case::kLower));
    word = at;
  }
  return std::move(out).finish();
}

Value filter_format(const Value& input, const Arguments& arguments) {
  if (!arguments.positional.empty() && !arguments.keywords.empty())
    refuse("'format' takes values or keywords, not both");
  if (arguments.keywords.empty()) {
    List values;
    for (const Value& value : arguments.positional) values.push(value);
    return format_percent(to_string(input), std::move(values).finish(Kind::kTuple));
  }
  Dict values;
  for (const Entry& entry : arguments.keywords) values.set(entry.first, entry.second);
  return format_percent(to_string(input), std::move(values).finish());
}

std::optional<double> float_of(const Value& input) {
  input.require_defined();
  if (input.is(Kind::kString)) return parse_float(strip(input, nullptr, true, true).bytes());
  if (input.is_number()) return static_cast<double>(input.to_number());
  return std::nullopt;
}

Value filter_float(const Value& input, const Arguments& arguments) {
  const Value* fallback = arguments.bind({"default"})[0];
  if (const auto number = float_of(input)) return Value::real(*number).untrusted_if(has_untrusted(input));
  return fallback != nullptr ? *fallback : Value::real(0);
}

Value filter_int(const Value& input, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({"default", "base"});
  if (base != nullptr && base->to_int() != 10) unsupported("a base other than 10");
  if (input.is(Kind::kInt)) return input;
  if (input.is(Kind::kString)) {
    const auto whole = parse_int(strip(input, nullptr, true, true).bytes());
    if (whole) return Value::integer(*whole).untrusted_if(has_untrusted(input));
  }
  const auto number = float_of(input);
  if (number && (std::isfinite(*number) || (std::isinf(*number) && input.is(Kind::kFloat)))) {
    return Value::integer(truncate_to_int(*number)).untrusted_if(has_untrusted(input));
  }
  return fallback != nullptr ? *fallback : Value::integer(0);
}

Value filter_round(const Value& input, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({"precision", "method"});
  if (precision != nullptr && (!precision->is_integral() || precision->to_int() < 0)) {
    unsupported("a precision that is not a whole number");
  }
  const int64_t decimals = precision != nullptr ? precision->to_int() : 0;
  const std::string_view way = method != nullptr ? method->bytes() : "common";
  const auto number = static_cast<double>(input.to_number());
  if (way == "common") {
    if (input.is_integral() || !std::isfinite(number)) return apply_sign(input, false);
    return Value::real(parse_float(fixed_digits(number, decimals)).value_or(0)).untrusted_if(input.is_untrusted());
  }
  if (way != "ceil" && way != "floor") refuse("the method of 'round' must be common, ceil or floor");
  const Value scale = apply(Operator::kPower, Value::integer(10), Value::integer(decimals));
  const auto scaled = static_cast<double>(apply(Operator::kMultiply, input, scale).to_number());
  const Value whole = Value::integer(truncate_to_int(way == "ceil" ? std::ceil(scaled) : std::floor(scaled)));
  return apply(Operator::kDivide, whole.untrusted_if(input.is_untrusted()), scale);
}

template <Value (*Apply)(const Value&)>
Value plain_filter(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  return Apply(input);
}

template <Case Wanted>
Value in_case(const Value& input) {
  return change_case(to_string(input), Wanted);
}

Value absolute(const Value& input) { return apply_sign(input, std::signbit(input.to_number())); }
Value marked_safe(const Value& input) { return to_string(input).with_markup(true); }
Value escaped_again(const Value& input) { return escape_html(input.with_markup(false)); }

Value missing_filter(const Value&, const Arguments& arguments) {
  unsupported(fmt::format("the filter '{}'", arguments.name));
}

}  // namespace

Filter find_filter(std::string_view name) {
  static const std::map<std::string_view, Filter> kFilters = {
      {"abs", plain_filter<absolute>},
      {"capitalize", plain_filter<in_case<Case::kCapitalized>>},
      {"d", filter_default},
      {"default", filter_default},
      {"e", plain_filter<escape_html>},
      {"escape", plain_filter<escape_html>},
      {"float", filter_float},
      {"forceescape", plain_filter<escaped_again>},
      {"format", filter_format},
      {"indent", filter_indent},
      {"int", filter_int},
      {"list", plain_filter<to_list>},
      {"lower", plain_filter<in_case<Case::kLower>>},
      {"replace", filter_replace},
      {"round", filter_round},
      {"safe", plain_filter<marked_safe>},
      {"string", plain_filter<to_string>},
      {"title", filter_title},
      {"tojson", filter_tojson},
      {"trim", filter_trim},
      {"upper", plain_filter<in_case<Case::kUpper>>},
  };
  if (const auto found = kFilters.find(name); found != kFilters.end()) return found->second;
  for (const std::string_view missing :
       {"attr", "batch", "center", "filesizeformat", "groupby", "pprint", "random", "slice", "striptags", "truncate",
        "urlencode", "urlize", "wordcount", "wordwrap", "xmlattr"}) {
    if (name == missing) return missing_filter;
  }
  return find_sequence_filter(name);
}

}  // namespace unspool::jinja
