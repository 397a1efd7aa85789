// OpenAI's embeddings, and the reranking that Cohere, Jina and vLLM share.

#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "server/protocols/routes.h"

namespace unspool::server {
namespace {

std::optional<int> positive_field(const Body& body, std::string_view key) {
  const std::optional<int> count = body.integer(key);
  if (count && *count < 1) body.refuse_type(key, "at least 1");
  return count;
}

TextOptions read_text_options(const Host& host, const Body& body) {
  const Request& defaults = host.options.defaults;
  TextOptions options{
      .prompt_name = body.text("prompt_name"),
      .truncate = body.has("truncate") ? body.flag("truncate") : defaults.truncate,
      .max_prompt_tokens = positive_field(body, "max_prompt_tokens").value_or(defaults.max_prompt_tokens.value_or(0)),
      .dimensions = positive_field(body, "dimensions").value_or(0)};
  if (body.has("prompt_prefix")) options.prompt_prefix = body.text("prompt_prefix");
  if (body.has("normalize")) options.normalize = body.flag("normalize");
  // vLLM's way to ask for truncation, where -1 is the model's own limit.
  if (constexpr std::string_view kKey = "truncate_prompt_tokens"; body.has(kKey)) {
    options.truncate = true;
    if (body.integer(kKey) != -1) options.max_prompt_tokens = positive_field(body, kKey).value_or(0);
  }
  return options;
}

void check_text_count(const Host& host, const Body& body, const char* key) {
  const OrderedJson* list = body.find(key);
  if (list == nullptr) refuse_param(key, "{} is missing", key);
  const int most = host.options.limits.texts;
  if (list->is_array() && std::ssize(*list) > most && !list->front().is_number()) {
    refuse_param(key, "{} may hold {} texts, not {}", key, most, list->size());
  }
}

std::vector<Prompt> read_documents(const Body& body) {
  constexpr std::string_view kExpected = R"(an array of strings, or of objects such as {"text":"..."})";
  const OrderedJson& list = *body.find("documents");
  if (!list.is_array()) body.refuse_type("documents", kExpected);
  std::vector<Prompt> documents;
  for (const OrderedJson& item : list) {
    const OrderedJson& text = item.is_object() && item.contains("text") ? item["text"] : item;
    if (!text.is_string()) body.refuse_type("documents", kExpected);
    documents.emplace_back(text.get<std::string>());
  }
  return documents;
}

void write_base64(std::span<const float> values, JsonWriter& json) {
  static_assert(std::endian::native == std::endian::little);
  std::string text(4 * ceil_div<std::size_t>(values.size_bytes(), 3) + 2, '"');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&text[1]), reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(values.size_bytes()));
  text.back() = '"';
  json.raw(text);
}

void write_cut(const TextOutcome& text, JsonWriter& json) {
  if (text.truncated_tokens > 0) json.field("truncated_tokens", text.truncated_tokens);
}

void write_model_and_usage(const Host& host, const Embeddings& result, JsonWriter& json) {
  std::int64_t tokens = 0;
  for (const TextOutcome& text : result.texts) tokens += text.tokens;
  json.field("model", host.options.model_name).key("usage").begin_object();
  json.field("prompt_tokens", tokens).field("total_tokens", tokens).end_object();
}

}  // namespace

TextPlan openai_embeddings(const Host& host, const Body& body) {
  const std::string format = body.text("encoding_format");
  if (!format.empty() && format != "float" && format != "base64")
    body.refuse_type("encoding_format", "float or base64");
  check_text_count(host, body, "input");
  if (body.find("input")->empty()) refuse_param("input", "input is empty");
  const auto write = [&host, is_packed = format == "base64"](const Embeddings& result, JsonWriter& json) {
    json.begin_object().field("object", "list").key("data").begin_array();
    for (std::size_t index = 0; index < result.texts.size(); ++index) {
      write_cut(result.texts[index], json.begin_object().field("object", "embedding").field("index", index));
      json.key("embedding");
      if (is_packed) {
        write_base64(result.row(index), json);
      } else {
        json.begin_array();
        for (const float value : result.row(index)) json.value(value);
        json.end_array();
      }
      json.end_object();
    }
    write_model_and_usage(host, result, json.end_array());
    json.end_object();
  };
  return {{.texts = body.prompts("input", host.options.limits.texts),
           .options = read_text_options(host, body),
           .name = "input"},
          write};
}

TextPlan rerank(const Host& host, const Body& body) {
  check_text_count(host, body, "documents");
  TextRequest request{.texts = read_documents(body),
                      .query = body.required_text("query"),
                      .options = read_text_options(host, body),
                      .name = "documents"};
  // vLLM's clients send 0 for all.
  const auto all = static_cast<int>(request.texts.size());
  const int wanted = body.integer("top_n") == 0 ? all : positive_field(body, "top_n").value_or(all);
  auto write = [&host, count = std::min(wanted, all),
                echoed = body.flag("return_documents") ? request.texts : std::vector<Prompt>()](
                   const Embeddings& result, JsonWriter& json) {
    std::vector<std::size_t> best(result.texts.size());
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, std::greater{}, [&](std::size_t index) { return result.values[index]; });
    best.resize(count);
    json.begin_object().field("id", new_completion_id("rerank-"));
    // Continue's generic provider reads `data`.
    for (const std::string_view key : {"results", "data"}) {
      json.key(key).begin_array();
      for (const std::size_t index : best) {
        write_cut(result.texts[index],
                  json.begin_object().field("index", index).field("relevance_score", result.values[index]));
        if (!echoed.empty() && key == "results") {
          json.key("document").begin_object().field("text", std::get<std::string>(echoed[index])).end_object();
        }
        json.end_object();
      }
      json.end_array();
    }
    write_model_and_usage(host, result, json);
    json.end_object();
  };
  return {std::move(request), std::move(write)};
}

}  // namespace unspool::server
