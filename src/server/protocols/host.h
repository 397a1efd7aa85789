#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/protocols/body.h"
#include "server/protocols/queue_places.h"
#include "server/protocols/service.h"

namespace unspool::server {

/// What the routes share of one model.
struct Host {
  Host(Engine& served, ServiceOptions given);

  /// Throws InputError, naming `field`, for a count of choices outside the limit.
  void check_choices(std::string_view field, std::optional<int> count) const;
  /// Turns on trimming, and healing where the prompt is not scored, unless the request says otherwise. Healing
  /// sets the model's beams aside.
  void add_editor_defaults(const Body& body, Request& request) const;
  /// Throws InputError for a model without one.
  const Tokenizer& tokenizer() const;

  Engine& engine;
  const ServiceOptions options;
  const int editor_context;
  const std::optional<int> editor_suffix;
  /// Whether the model has a chat template.
  const bool chats;
  /// Seconds since 1970.
  const std::int64_t started;
  mutable QueuePlaces queue;
};

/// A route's defaults, which count where neither the request nor a flag has a say.
struct RouteDefaults {
  int max_tokens = 0;
  double temperature = 0;

  void apply(Request& request) const;
};

/// Such as "cmpl-5f0c...", and never the same twice.
std::string new_completion_id(std::string_view prefix = "cmpl-");
std::int64_t unix_seconds();

}  // namespace unspool::server
