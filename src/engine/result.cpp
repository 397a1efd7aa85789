#include "unspool/result.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/json.h"
#include "unspool/request.h"

namespace unspool {
namespace {

// A message may quote bytes that are not UTF-8.
std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The shortest digits that read back to the same float, which a JSON library would first widen to a double. JSON has
// no infinity, so an impossible token gets the lowest float.
template <class Number>
std::string logprob_json(Number logprob) {
  const std::string digits = fmt::to_string(std::max<Number>(logprob, std::numeric_limits<float>::lowest()));
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

template <class Item, class Format>
std::string array_json(const std::vector<Item>& items, Format format, std::string_view first = {}) {
  std::string json = fmt::format("[{}", first);
  for (const Item& item : items) json += (json.size() > 1 ? "," : "") + format(item);
  return json + ']';
}

std::string ids_json(const std::vector<TokenId>& ids) { return fmt::format("[{}]", fmt::join(ids, ",")); }

std::string alternatives_json(const std::vector<TokenLogprob>& alternatives) {
  return array_json(alternatives, [](const TokenLogprob& token) {
    return fmt::format(R"({{"id":{},"logprob":{}}})", token.id, logprob_json(token.logprob));
  });
}

std::string_view reason_json(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop: return R"("stop")";
    case FinishReason::kLength: return R"("length")";
    case FinishReason::kCancelled: return R"("cancelled")";
    case FinishReason::kToolCalls: return R"("tool_calls")";
    case FinishReason::kUnfinished: break;
  }
  return "null";
}

// Arguments keep their own digits. Those of a call that was cut short are no JSON, and become a string.
std::string call_json(const ToolCall& call) {
  std::string arguments = Json::accept(call.arguments) ? call.arguments : json_string(call.arguments);
  std::erase_if(arguments, [](char c) { return c == '\n' || c == '\r'; });
  return fmt::format(R"({{"id":{},"name":{},"arguments":{}}})", json_string(call.id), json_string(call.name),
                     arguments);
}

std::string choice_json(const Completion& choice, const Result& result, const Request& request) {
  const bool alternatives = request.logprobs.value_or(0) > 0;
  std::string json = fmt::format(R"({{"text":{},"token_ids":{})", json_string(choice.text), ids_json(choice.token_ids));
  if (!choice.reasoning.empty()) json += R"(,"reasoning":)" + json_string(choice.reasoning);
  if (!choice.tool_calls.empty()) json += R"(,"tool_calls":)" + array_json(choice.tool_calls, call_json);
  if (request.logprobs) json += R"(,"logprobs":)" + array_json(choice.logprobs, logprob_json<float>);
  if (alternatives) json += R"(,"top_logprobs":)" + array_json(choice.top_logprobs, alternatives_json);
  if (request.echo) {
    json += R"(,"prompt_logprobs":)" + array_json(result.prompt_logprobs, logprob_json<float>, "null");
    if (alternatives)
      json += R"(,"prompt_top_logprobs":)" + array_json(result.prompt_top_logprobs, alternatives_json, "null");
  }
  return json + fmt::format(R"(,"score":{},"finish_reason":{}}})", logprob_json(choice.score()),
                            reason_json(choice.finish_reason));
}

}  // namespace

double Completion::score() const {
  return beam_score ? *beam_score : std::accumulate(logprobs.begin(), logprobs.end(), 0.0);
}

std::string to_json(const Result& result, const Request& request, std::int64_t index) {
  std::string json = fmt::format(R"({{"index":{},"prompt_tokens":{})", index, result.prompt_token_ids.size());
  if (result.truncated_tokens > 0) json += fmt::format(R"(,"truncated_tokens":{})", result.truncated_tokens);
  if (request.echo) json += R"(,"prompt_token_ids":)" + ids_json(result.prompt_token_ids);
  if (result.seed) json += fmt::format(R"(,"seed":{})", *result.seed);
  const auto format_choice = [&](const Completion& choice) { return choice_json(choice, result, request); };
  return json + R"(,"choices":)" + array_json(result.choices, format_choice) + '}';
}

std::string to_json(const Error& error, std::int64_t index) {
  const auto* input_error = dynamic_cast<const InputError*>(&error);
  const bool has_param = input_error != nullptr && !input_error->param().empty();
  return fmt::format(R"({{"index":{},"error":{{"param":{},"message":{}}}}})", index,
                     has_param ? json_string(input_error->param()) : "null", json_string(error.what()));
}

}  // namespace unspool
