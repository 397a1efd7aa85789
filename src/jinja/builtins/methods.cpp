#include "jinja/builtins/methods.h"

#include <algorithm>
#include <initializer_list>

#include "base/fail.h"
#include "jinja/values/compare.h"

namespace unspool::jinja {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

template <Kind View>
Value dict_view(const Value& self, const Arguments& arguments) {
  arguments.bind_nothing();
  return Value(View, self.object()).untrusted_if(self.is_untrusted());
}

Value dict_get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({"", ""}, 1);
  if (const Value* found = self.as<Dict>().find(*key)) return *found;
  return fallback != nullptr ? *fallback : Value::none();
}

Value container_copy(const Value& self, const Arguments& arguments) {
  arguments.bind_nothing();
  if (!self.is(Kind::kDict)) return self;
  Dict copy;
  for (const Entry& entry : self.as<Dict>().entries()) copy.set(entry.first, entry.second);
  return std::move(copy).finish().untrusted_if(self.is_untrusted());
}

Value array_count(const Value& self, const Arguments& arguments) {
  const Value& wanted = arguments.only();
  spend(self.items().size());
  return Value::integer(
      std::count_if(self.items().begin(), self.items().end(), [&](const Value& item) { return equal(item, wanted); }));
}

Value array_index(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() > 1) unsupported("a start or end for index()");
  const Value& wanted = arguments.only();
  for (size_t i = 0; i < self.items().size(); ++i) {
    spend(1);
    if (equal(self.items()[i], wanted)) return Value::natural(i);
  }
  refuse("index() did not find the item");
}

Value missing_method(const Value& self, const Arguments& arguments) {
  unsupported(fmt::format("the method {}.{}()", self.type_name(), arguments.name));
}

Method method_of(const Value& self, std::string_view name) {
  if (self.is(Kind::kDict)) {
    if (name == "get") return dict_get;
    if (name == "items") return dict_view<Kind::kItems>;
    if (name == "keys") return dict_view<Kind::kKeys>;
    if (name == "values") return dict_view<Kind::kValues>;
    if (name == "copy") return container_copy;
    return name == "fromkeys" ? missing_method : nullptr;
  }
  if (self.is_array()) {
    if (name == "count") return array_count;
    if (name == "index") return array_index;
    return name == "copy" && self.is(Kind::kList) ? container_copy : nullptr;
  }
  if (self.is(Kind::kString)) {
    if (const Method method = find_string_method(name)) return method;
    const bool missing = is_among(name, {"casefold", "center", "encode", "expandtabs", "format_map", "isascii",
                                         "isidentifier", "isnumeric", "isprintable", "istitle", "ljust", "maketrans",
                                         "rjust", "swapcase", "translate", "zfill"}) ||
                         (self.is_markup() && is_among(name, {"escape", "striptags", "unescape"}));
    return missing ? missing_method : nullptr;
  }
  return nullptr;
}

bool has_other_attribute(const Value& self, std::string_view name) {
  if (self.is_number()) {
    return is_among(name, {"as_integer_ratio", "bit_count", "bit_length", "conjugate", "denominator", "from_bytes",
                           "fromhex", "hex", "imag", "is_integer", "numerator", "real", "to_bytes"});
  }
  if (self.is(Kind::kRange)) return is_among(name, {"count", "index", "start", "step", "stop"});
  if (self.is_view()) return is_among(name, {"isdisjoint", "mapping"});
  if (self.is(Kind::kGenerator)) return name.starts_with("gi_") || is_among(name, {"close", "send", "throw"});
  return self.is(Kind::kFunction) && is_among(name, {"arguments", "caller", "catch_kwargs", "catch_varargs",
                                                     "explicit_caller", "fromkeys", "name"});
}

}  // namespace

std::optional<Value> find_method(const Value& self, const Value& name) {
  const std::string_view word = name.bytes();
  if (const Method method = method_of(self, word)) {
    return make_function([self, method](const Arguments& arguments) { return method(self, arguments); }, self);
  }
  if ((self.is(Kind::kDict) && is_among(word, {"clear", "pop", "popitem", "setdefault", "update"})) ||
      (self.is(Kind::kList) &&
       is_among(word, {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}))) {
    return Value::undefined(name);
  }
  if (has_other_attribute(self, word)) unsupported(fmt::format("the attribute {}.{}", self.type_name(), word));
  return std::nullopt;
}

}  // namespace unspool::jinja
