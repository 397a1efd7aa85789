// vLLM's routes for the tokenizer, which lm-evaluation-harness uses.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/chat/chat_request.h"
#include "server/protocols/routes/transcript.h"

namespace unspool::server {

Answer tokenize(const Host& host, const Body& body) {
  const Tokenizer& tokenizer = host.tokenizer();
  const bool adds_special = !body.has("add_special_tokens") || body.flag("add_special_tokens");
  const std::vector<TokenId> ids = body.has("messages") ? tokenizer.encode_prompt(read_chat_completion(host, body))
                                                        : tokenizer.encode(body.required_text("prompt"), adds_special);
  Answer answer;
  JsonWriter json(answer.json);
  json.begin_object().field("count", ids.size()).field("max_model_len", host.engine.info().context);
  json.key("tokens").begin_array();
  for (const TokenId id : ids) json.value(id);
  json.end_array();
  if (body.flag("return_token_strs")) {
    json.key("token_strs").begin_array();
    for (const TokenId id : ids) json.value(token_name(host.engine.tokenizer(), id));
    json.end_array();
  }
  json.end_object();
  return answer;
}

Answer detokenize(const Host& host, const Body& body) {
  const EngineInfo& info = host.engine.info();
  const int count = std::max(info.vocabulary, info.prompt_vocabulary);
  const auto is_id = [&](const OrderedJson& id) { return id.is_number_unsigned() && id.get<double>() < count; };
  const OrderedJson* tokens = body.find("tokens");
  if (tokens == nullptr || !tokens->is_array() || !std::all_of(tokens->begin(), tokens->end(), is_id)) {
    body.refuse_type("tokens", fmt::format("an array of ids from 0 to {}", count - 1));
  }
  const std::string text =
      host.tokenizer().decode(tokens->get<std::vector<TokenId>>(), body.flag("skip_special_tokens"));
  Answer answer;
  JsonWriter(answer.json).begin_object().field("prompt", text).end_object();
  return answer;
}

Answer tokenizer_info(const Host& host) {
  const Tokenizer& tokenizer = host.tokenizer();
  Answer answer;
  JsonWriter json(answer.json);
  const auto write = [&](std::string_view name, std::string_view text) {
    text.empty() ? json.key(name).null() : json.field(name, text);
  };
  json.begin_object();
  for (const std::string_view name : {"bos_token", "eos_token", "pad_token"})
    write(name, tokenizer.special_token(name));
  write("chat_template", tokenizer.chat_template());
  json.end_object();
  return answer;
}

}  // namespace unspool::server
