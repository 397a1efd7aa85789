#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "jinja/template.h"
#include "unspool/error.h"

namespace unspool::jinja {

using Variables = nlohmann::ordered_json;

/// The text, or the error's message.
inline std::string outcome(std::string_view source, const Variables& variables = {}, const Limits& limits = {}) {
  try {
    return Template(source).render({}, variables, limits).text;
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace unspool::jinja
