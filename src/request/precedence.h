#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "request/model_defaults.h"
#include "request/settings.h"

namespace unspool {

/// A request and the model that it goes to.
struct Precedence {
  const Request& request;
  const ModelDefaults& defaults;
  const ModelLimits& limits;

  bool switched_off(const char* name) const {
    return !request.switched_off.empty() && request.switched_off.contains(name);
  }

  /// The request's value, or else the model's unless the request switches `name` off, or else `neutral`.
  template <class T>
  T value(std::optional<T> Request::*field, T neutral, const char* name = "") const {
    if (const std::optional<T>& own = request.*field) return *own;
    return switched_off(name) ? std::move(neutral) : (defaults.fields.*field).value_or(std::move(neutral));
  }

  /// 1 without a search. The model's own width yields to a request that excludes beams.
  int beam_width() const;

  /// Throws InputError, naming `field`, for an id that the model cannot generate.
  void check_token(const char* field, TokenId token) const;
};

/// Fills in the source, the prompt and max_length. Throws InputError where the prompt cannot be used.
void resolve_lengths(const Precedence& given, std::vector<TokenId> prompt, Settings& settings);

/// Fills in the rules, once the rest is known.
void resolve_rules(const Precedence& given, const EncodedRequest& encoded, Settings& settings);

}  // namespace unspool
