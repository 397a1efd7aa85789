#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "unspool/token.h"

namespace unspool {

/// UTF-8 text, or token ids, which are fed as they are.
using Prompt = std::variant<std::string, std::vector<TokenId>>;

/// What to generate. An unset field takes its value from the model's generation_config.json, and is otherwise neutral.
struct Request {
  Prompt prompt;
  /// Counts generated tokens only, and may be 0. It is 128 where the model does not say.
  std::optional<int> max_tokens;
  bool ignore_eos = false;
  /// 0 is greedy, whatever else is set. A positive value asks for sampling, and so does setting top_k or top_p.
  std::optional<double> temperature;
  /// 0 is off.
  std::optional<int> top_k;
  std::optional<double> top_p;
  /// Random if unset. Result::seed reports it.
  std::optional<std::uint64_t> seed;
  /// Generation ends where the text first holds one of these, which is left out.
  std::optional<std::vector<std::string>> stop;
  /// Asks for log-probabilities, with this many alternatives at each position, up to 20.
  std::optional<int> logprobs;
  /// Scores the prompt too.
  bool echo = false;
  /// How many choices to return.
  std::optional<int> n;
  /// Settings of the model that unspool does not implement and may run without, such as "repetition_penalty".
  /// A name that is accepted here stays so, and makes that setting neutral once it is implemented.
  std::set<std::string> switched_off;
};

/// Describes a field to a front end, which can then offer it without knowing it.
struct RequestField {
  enum class Kind { kPrompt, kInteger, kNumber, kBoolean, kStrings, kNeutralOnly };

  std::string_view name;
  Kind kind;
  std::string_view description;
};

std::span<const RequestField> request_fields();

/// Sets a field from the words of a command line: any number of them for Kind::kStrings, and otherwise one.
/// Throws InputError for an unknown field or a wrong value.
void set_request_field(Request& request, std::string_view name, std::span<const std::string> words);

/// Reads a JSON object, whose fields replace those of `defaults`. A null counts as absent.
/// Throws InputError for malformed JSON, an unknown field, a wrong value or a missing prompt.
Request parse_request(std::string_view json, Request defaults = {});

}  // namespace unspool
