#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/protocols/service.h"

namespace unspool::server {

/// What the routes of one service share.
struct Host {
  Host(Engine& served, ServiceOptions given);

  /// Throws InputError, naming `field`, for a count of choices outside the limit.
  void check_choices(std::string_view field, std::optional<int> count) const;
  /// Turns on trimming, and healing where the prompt is not scored, unless the request says otherwise.
  void add_editor_defaults(Request& request) const;

  Engine& engine;
  const ServiceOptions options;
  const int editor_context;
  const std::optional<int> editor_suffix;
  /// Seconds since 1970.
  const std::int64_t started;
  mutable std::atomic<int> queued = 0;
};

/// A route's defaults, which count where neither the request nor a flag has a say.
struct RouteDefaults {
  int max_tokens = 0;
  double temperature = 0;

  void apply(Request& request) const;
};

/// Their replies have no place for scores.
inline constexpr auto kFieldsOfNoUseToEditors = std::to_array<std::string_view>({"echo", "logprobs"});

/// Such as "cmpl-5f0c...", and never the same twice.
std::string new_completion_id();
std::int64_t unix_seconds();

}  // namespace unspool::server
