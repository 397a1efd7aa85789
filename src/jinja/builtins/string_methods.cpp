#include <map>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/builtins/methods.h"
#include "jinja/operations/format.h"
#include "jinja/operations/strings.h"
#include "jinja/values/characters.h"
#include "jinja/values/iteration.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

const Value& needle(const Arguments& arguments) {
  if (arguments.positional.size() > 1) unsupported(fmt::format("a start or end for {}()", arguments.name));
  return arguments.only();
}

bool has_affix(const Value& self, const Value& affix, bool at_end) {
  spend_on_bytes(affix.bytes().size());
  return at_end ? self.bytes().ends_with(affix.bytes()) : self.bytes().starts_with(affix.bytes());
}

template <bool AtEnd>
Value string_has_affix(const Value& self, const Arguments& arguments) {
  const Value& wanted = needle(arguments);
  for (const Value& affix : wanted.is(Kind::kTuple) ? wanted.items() : std::span<const Value>(&wanted, 1)) {
    if (has_affix(self, affix, AtEnd)) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <bool AtEnd>
Value string_remove_affix(const Value& self, const Arguments& arguments) {
  const size_t cut = has_affix(self, arguments.only(), AtEnd) ? arguments.only().bytes().size() : 0;
  return self.window(AtEnd ? 0 : cut, self.bytes().size() - (AtEnd ? cut : 0));
}

template <bool Left, bool Right>
Value string_strip(const Value& self, const Arguments& arguments) {
  return strip(self, arguments.bind({""})[0], Left, Right);
}

template <bool FromEnd>
Value string_split(const Value& self, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind({"sep", "maxsplit"});
  return split(self, separator, most != nullptr ? most->to_int() : -1, FromEnd);
}

Value string_splitlines(const Value& self, const Arguments& arguments) {
  const Value* keep = arguments.bind({"keepends"})[0];
  return split_lines(self, keep != nullptr && keep->to_int() != 0);
}

template <bool FromEnd>
Value string_partition(const Value& self, const Arguments& arguments) {
  const size_t gap = arguments.only().bytes().size();
  const Value parts = split(self, &arguments.only(), 1, FromEnd);
  const Value empty = self.window(0, 0);
  if (parts.items().size() == 1) return FromEnd ? make_tuple({empty, empty, self}) : make_tuple({self, empty, empty});
  const size_t at = parts.items()[0].bytes().size();
  return make_tuple({parts.items()[0], self.window(at, at + gap), parts.items()[1]});
}

template <bool FromEnd, bool Required>
Value string_find(const Value& self, const Arguments& arguments) {
  const std::string_view wanted = needle(arguments).bytes();
  const size_t at = FromEnd ? find_last_bytes(self.bytes(), wanted) : find_bytes(self.bytes(), wanted);
  if (at != std::string_view::npos) return Value::natural(count_characters(self.bytes().substr(0, at)));
  if (Required) refuse("{}() did not find the string", arguments.name);
  return Value::integer(-1);
}

Value string_count(const Value& self, const Arguments& arguments) {
  const Value& wanted = needle(arguments);
  if (wanted.bytes().empty()) return Value::natural(count_characters(self.bytes()) + 1);
  return Value::natural(split(self, &wanted, -1).items().size() - 1);
}

Value string_replace(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({"", "", ""}, 2);
  return replace(self, *old, self.is_markup() ? escape_html(*replacement) : *replacement,
                 count != nullptr ? count->to_int() : -1);
}

Value string_join(const Value& self, const Arguments& arguments) {
  Text out;
  Iterator items(arguments.only());
  bool first = true;
  for (Value item; items.next(item); first = false) {
    if (!first) out.append(self);
    out.append(self.is_markup() ? escape_html(item) : item);
  }
  return std::move(out).finish(self.is_markup());
}

template <Case Wanted>
Value string_case(const Value& self, const Arguments& arguments) {
  arguments.bind_nothing();
  return change_case(self, Wanted);
}

template <bool (*Holds)(std::string_view)>
Value string_is(const Value& self, const Arguments& arguments) {
  arguments.bind_nothing();
  return Value::boolean(Holds(self.bytes()));
}

template <bool (*Holds)(char32_t)>
bool all_characters(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    spend(1);
    const text::Character next = text::first_character(bytes.substr(at));
    if (!Holds(next.code)) return false;
    at += next.size;
  }
  return !bytes.empty();
}

}  // namespace

Method find_string_method(std::string_view name) {
  static const std::map<std::string_view, Method> kMethods = {
      {"capitalize", string_case<Case::kCapitalized>},
      {"count", string_count},
      {"endswith", string_has_affix<true>},
      {"find", string_find<false, false>},
      {"format", format_braces},
      {"index", string_find<false, true>},
      {"isalnum", string_is<all_characters<is_alphanumeric>>},
      {"isalpha", string_is<all_characters<is_letter>>},
      {"isdecimal", string_is<all_characters<is_decimal>>},
      {"isdigit", string_is<all_characters<is_digit>>},
      {"islower", string_is<is_lower>},
      {"isspace", string_is<all_characters<is_space>>},
      {"isupper", string_is<is_upper>},
      {"join", string_join},
      {"lower", string_case<Case::kLower>},
      {"lstrip", string_strip<true, false>},
      {"partition", string_partition<false>},
      {"removeprefix", string_remove_affix<false>},
      {"removesuffix", string_remove_affix<true>},
      {"replace", string_replace},
      {"rfind", string_find<true, false>},
      {"rindex", string_find<true, true>},
      {"rpartition", string_partition<true>},
      {"rsplit", string_split<true>},
      {"rstrip", string_strip<false, true>},
      {"split", string_split<false>},
      {"splitlines", string_splitlines},
      {"startswith", string_has_affix<false>},
      {"strip", string_strip<true, true>},
      {"title", string_case<Case::kTitle>},
      {"upper", string_case<Case::kUpper>},
  };
  const auto found = kMethods.find(name);
  return found != kMethods.end() ? found->second : nullptr;
}

}  // namespace unspool::jinja
