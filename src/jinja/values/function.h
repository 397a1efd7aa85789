#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/values/containers.h"
#include "jinja/values/value.h"

namespace unspool::jinja {

struct Arguments {
  /// Of the filter, test or function, for errors.
  std::string name;
  std::vector<Value> positional;
  std::vector<Entry> keywords;

  /// The argument of each parameter, or null. The first `required` must be given. A parameter without a name takes no
  /// keyword.
  template <size_t N>
  std::array<const Value*, N> bind(const std::string_view (&parameters)[N], size_t required = 0) const {
    std::array<const Value*, N> found{};
    bind_into(parameters, required, found);
    return found;
  }
  void bind_nothing() const { bind_into({}, 0, {}); }
  /// The one argument, which takes no keyword.
  const Value& only() const { return *bind({""}, 1)[0]; }
  /// The same, but for the first `count` positional ones.
  Arguments without_first(size_t count) const;

 private:
  void bind_into(std::span<const std::string_view> parameters, size_t required, std::span<const Value*> found) const;
};

/// Whether an optional argument is there and is not None.
inline bool given(const Value* argument) { return argument != nullptr && !argument->is(Kind::kNone); }
/// An optional argument whose default is False.
inline bool switched_on(const Value* argument) { return argument != nullptr && truthy(*argument); }

using Callable = std::function<Value(const Arguments&)>;

/// `captured` is the value that `callable` keeps alive, if any.
Value make_function(Callable callable, const Value& captured = {});
Value call(const Value& function, const Arguments& arguments);

}  // namespace unspool::jinja
