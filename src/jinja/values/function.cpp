#include "jinja/values/function.h"

#include <algorithm>

#include "base/fail.h"
#include "base/printable.h"

namespace unspool::jinja {
namespace {

struct Function : Object {
  Callable callable;
};

}  // namespace

void Arguments::bind_into(std::span<const std::string_view> parameters, size_t required,
                          std::span<const Value*> found) const {
  if (positional.size() > parameters.size()) refuse("'{}' takes at most {} arguments", name, parameters.size());
  for (size_t i = 0; i < positional.size(); ++i) found[i] = &positional[i];
  for (const Entry& entry : keywords) {
    const std::string_view keyword = entry.first.bytes();
    const auto i = static_cast<size_t>(std::find(parameters.begin(), parameters.end(), keyword) - parameters.begin());
    if (keyword.empty() || i == parameters.size()) refuse("'{}' takes no argument '{}'", name, printable(keyword));
    if (found[i] != nullptr) refuse("'{}' got the argument '{}' twice", name, keyword);
    found[i] = &entry.second;
  }
  for (size_t i = 0; i < required; ++i) {
    if (found[i] == nullptr) refuse("'{}' needs {} arguments", name, required);
  }
}

Arguments Arguments::without_first(size_t count) const {
  spend(positional.size() + keywords.size());
  Arguments rest = *this;
  rest.positional.erase(rest.positional.begin(), rest.positional.begin() + static_cast<std::ptrdiff_t>(count));
  return rest;
}

Value make_function(Callable callable, const Value& captured) {
  auto function = std::make_shared<Function>();
  function->hold(captured);
  function->callable = std::move(callable);
  return {Kind::kFunction, std::move(function)};
}

Value call(const Value& function, const Arguments& arguments) {
  if (!function.is(Kind::kFunction)) function.refuse_as("a function");
  return function.as<Function>().callable(arguments);
}

}  // namespace unspool::jinja
