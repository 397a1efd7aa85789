#include "jinja/builtins/globals.h"

#include <iomanip>
#include <locale>
#include <sstream>

#include "base/fail.h"
#include "base/printable.h"
#include "jinja/operations/strings.h"
#include "jinja/values/iteration.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

Value global_range(const Arguments& arguments) {
  const auto [first, second, step] = arguments.bind({"", "", ""}, 1);
  if (second == nullptr) return make_range(0, first->to_int(), 1);
  return make_range(first->to_int(), second->to_int(), step != nullptr ? step->to_int() : 1);
}

Dict dict_of(const Arguments& arguments) {
  if (arguments.positional.size() > 1) refuse("'{}' takes at most one argument without a keyword", arguments.name);
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    Iterator pairs(source.is(Kind::kDict) ? Value(Kind::kItems, source.object()) : source);
    for (Value pair; pairs.next(pair);) {
      pair = unpack(pair, 2);
      dict.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const Entry& entry : arguments.keywords) dict.set(entry.first, entry.second);
  return dict;
}

void check_attribute_name(const Value& name) {
  if (name.is(Kind::kString) && name.bytes().starts_with('_')) {
    refuse("a namespace cannot hold '{}', which starts with an underscore", printable(name.bytes()));
  }
}

Value global_raise(const Arguments& arguments) {
  const Value message = to_string(*arguments.bind({"message"}, 1)[0]);
  refuse("{}", message.bytes().substr(0, character_offset(message.bytes(), 1000)));
}

Value format_time(std::time_t now, const Value& pattern) {
  std::tm local{};
  localtime_r(&now, &local);
  const std::string_view bytes = pattern.bytes();
  spend_on_bytes(bytes.size());
  if (bytes.find('\0') != std::string_view::npos) unsupported("a null character in strftime_now()");
  Text out;
  size_t at = 0;
  for (size_t sign = 0; (sign = bytes.find('%', at)) != std::string_view::npos;) {
    spend(64);
    out.append(pattern.window(at, sign));
    const std::string directive(bytes.substr(sign, bytes.substr(sign).starts_with("%-") ? 3 : 2));
    at = sign + directive.size();
    // Python's datetime.now() has no time zone.
    if (directive == "%z" || directive == "%Z") continue;
    // A minus sign drops the padding of a number.
    const bool unpadded = directive.size() == 3;
    const std::string_view known = unpadded ? "HIMSdejklmy" : "%ABCDFGHIMPRSTUVWXYabcdeghjklmnprtuwxy";
    if (directive.size() < 2 || known.find(directive.back()) == std::string_view::npos) {
      unsupported(fmt::format("'{}' in strftime_now()", printable(directive)));
    }
    std::ostringstream field;
    field.imbue(std::locale::classic());
    field << std::put_time(&local, std::string{'%', directive.back()}.c_str());
    out.append(unpadded ? std::to_string(std::stoi(field.str())) : field.str(),
               has_untrusted(pattern.window(sign, at)));
  }
  out.append(pattern.window(at, bytes.size()));
  return std::move(out).finish();
}

}  // namespace

Globals::~Globals() {
  for (const auto& attributes : namespaces_) attributes->clear();
}

Value Globals::make_namespace(const Arguments& arguments) {
  if (namespaces_.size() == next_sweep_) {
    std::erase_if(namespaces_, [](const auto& attributes) { return attributes.use_count() == 1; });
    next_sweep_ = 2 * namespaces_.size() + 64;
  }
  namespaces_.push_back(std::make_shared<Dict>(dict_of(arguments)));
  const std::shared_ptr<Dict>& made = namespaces_.back();
  for (const Entry& entry : made->entries()) check_attribute_name(entry.first);
  return {Kind::kNamespace, made};
}

Value Globals::find(std::string_view name) {
  if (name == "range") return make_function(global_range);
  if (name == "raise_exception") return make_function(global_raise);
  if (name == "dict") return make_function([](const Arguments& arguments) { return dict_of(arguments).finish(); });
  if (name == "namespace")
    return make_function([this](const Arguments& arguments) { return make_namespace(arguments); });
  if (name == "strftime_now") {
    return make_function(
        [this](const Arguments& arguments) { return format_time(now_, *arguments.bind({"format"}, 1)[0]); });
  }
  if (name == "cycler" || name == "joiner" || name == "lipsum") {
    return make_function([name](const Arguments&) -> Value { unsupported(fmt::format("the function {}()", name)); });
  }
  return Value::undefined(Value::string(name));
}

void set_attribute(const Value& target, const Value& name, Value value) {
  if (!target.is(Kind::kNamespace)) target.refuse_as("a namespace to assign to");
  check_attribute_name(name);
  target.as<Dict>().set(name, std::move(value));
}

}  // namespace unspool::jinja
