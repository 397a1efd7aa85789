#include "c_api/messages.h"

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/json.h"

namespace unspool::c_api {
namespace {

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

bool is_count(const Json& value) { return value.is_number_unsigned() && value.get<std::uint64_t>() <= INT_MAX; }

int count_of(const std::string& name, const Json& value) {
  if (!is_count(value)) refuse_param(name, "{} must be an integer from 0 to {}", name, INT_MAX);
  return value.get<int>();
}

bool boolean_of(const std::string& name, const Json& value) {
  if (!value.is_boolean()) refuse_param(name, "{} must be true or false", name);
  return value.get<bool>();
}

std::string string_of(const std::string& name, const Json& value) {
  if (!value.is_string()) refuse_param(name, "{} must be a string", name);
  return value.get<std::string>();
}

std::vector<Prompt> texts_of(const Json& list) {
  if (!list.is_array()) refuse_param("texts", "texts must be an array");
  std::vector<Prompt> texts;
  for (const Json& text : list) {
    if (text.is_string()) {
      texts.emplace_back(text.get<std::string>());
    } else if (text.is_array() && std::all_of(text.begin(), text.end(), is_count)) {
      texts.emplace_back(text.get<std::vector<TokenId>>());
    } else {
      refuse_param("texts", "texts[{}] must be a string or an array of token ids", texts.size());
    }
  }
  return texts;
}

}  // namespace

std::string info_json(const EngineInfo& info) {
  return text_of({{"family", info.family},
                  {"task", info.task},
                  {"device", info.device},
                  {"placement", info.placement},
                  {"tier", info.tier},
                  {"dtype", info.dtype},
                  {"quantize", info.quantize},
                  {"vocabulary", info.vocabulary},
                  {"dimensions", info.dimensions},
                  {"context", info.context},
                  {"max_batch", info.max_batch},
                  {"has_tokenizer", info.has_tokenizer},
                  {"has_encoder", info.has_encoder},
                  {"weight_bytes", info.weight_bytes},
                  {"workspace_bytes", info.workspace_bytes},
                  {"cache_bytes", info.cache_bytes},
                  {"host_bytes", info.host_bytes}});
}

std::string event_json(const Event& event, const Request& request) {
  // A result's own writer gives the keys, so that a new one reaches events too.
  Request shown;
  shown.logprobs = request.logprobs;
  Json json = Json::parse(to_json(Result{.choices = {event.delta}}, shown, 0)).at("choices").at(0);
  json["choice"] = event.choice;
  json.erase("score");
  for (std::size_t i = 0; i < event.delta.tool_calls.size(); ++i) {
    const ToolCall& piece = event.delta.tool_calls[i];
    json["tool_calls"][i].update({{"index", piece.index}, {"arguments", piece.arguments}});
  }
  return text_of(json);
}

TextRequest parse_text_request(std::string_view json) {
  const Json fields = parse_json(json, "the request");
  if (!fields.is_object()) refuse("the request must be a JSON object");
  if (!fields.contains("texts")) refuse_param("texts", "texts is required");
  TextRequest request{.texts = texts_of(fields.at("texts"))};
  TextOptions& options = request.options;
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>()) {
    if (name == "texts" || value.is_null()) continue;
    if (name == "query") {
      request.query = string_of(name, value);
    } else if (name == "prompt_prefix") {
      options.prompt_prefix = string_of(name, value);
    } else if (name == "prompt_name") {
      options.prompt_name = string_of(name, value);
    } else if (name == "truncate") {
      options.truncate = boolean_of(name, value);
    } else if (name == "max_prompt_tokens") {
      options.max_prompt_tokens = count_of(name, value);
    } else if (name == "dimensions") {
      options.dimensions = count_of(name, value);
    } else if (name == "normalize") {
      options.normalize = boolean_of(name, value);
    } else {
      refuse_param(name, "{} is not a field of a request to embed or rerank", name);
    }
  }
  return request;
}

std::string embeddings_json(const Embeddings& embeddings, const TextRequest& request) {
  Json rows = Json::array();
  Json cuts = Json::array();
  for (std::size_t i = 0; i < embeddings.texts.size(); ++i) {
    const std::span<const float> row = embeddings.row(i);
    rows.push_back(request.query ? Json(row.front()) : Json(std::vector(row.begin(), row.end())));
    cuts.push_back(embeddings.texts[i].truncated_tokens);
  }
  return text_of({{request.query ? "scores" : "embeddings", std::move(rows)}, {"truncated_tokens", std::move(cuts)}});
}

}  // namespace unspool::c_api
