#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "unspool/error.h"

namespace unspool {

/// Throws Error: a failure at run time.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws InputError: bad content in a file.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws InputError for a request field or an option.
template <class... Args>
[[noreturn]] void refuse_param(std::string param, fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...), std::move(param));
}

}  // namespace unspool
