#pragma once

#include <memory>
#include <optional>

#include "server/protocols/host.h"
#include "server/protocols/plan.h"

namespace unspool::server {

struct OpenAiShape {
  int prompts = 1;
  bool stream = false;
  bool include_usage = false;
  bool echo = false;
  bool logprobs = false;
  bool prompt_ids = false;
  /// Under best_of, how many of each prompt's choices are returned.
  std::optional<int> kept;
};

/// Writes the field `usage`.
void write_openai_usage(JsonWriter& json, const Usage& usage);

std::unique_ptr<Responder> openai_responder(const Host& host, const OpenAiShape& shape);

}  // namespace unspool::server
