// The reply of OpenAI's responses API.

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/protocols/routes/chat/block_responder.h"

namespace unspool::server {
namespace {

class ResponsesResponder final : public BlockResponder {
 public:
  ResponsesResponder(const Host& host, const ChatShape& shape, ResponsesEcho echo)
      : BlockResponder(shape), host_(host), echo_(std::move(echo)) {}

  bool fail(const Failure& failure, std::string& body) override {
    start(body);
    send("response.failed", body, [&](JsonWriter& json) {
      // Clients try again after any code that they do not know.
      const std::string_view code = failure.code == kContextExceeded ? kContextExceeded
                                    : failure.status >= 500          ? "server_error"
                                                                     : "invalid_prompt";
      open_response(json.key("response"), "failed").key("error").begin_object();
      json.field("code", code).field("message", failure.message).end_object().end_object();
    });
    return true;
  }

 private:
  using Kind = ReplyBlock::Kind;

  void send_start(std::string& body) override {
    for (const std::string_view type : {"response.created", "response.in_progress"}) {
      send(type, body, [&](JsonWriter& json) { open_response(json.key("response"), "in_progress").end_object(); });
    }
  }

  void send_opening(std::string& body) override {
    send_item("response.output_item.added", false, body);
    if (blocks().back().kind != Kind::kCall) send_part("response.content_part.added", body);
  }

  void send_piece(std::string_view piece, std::string& body) override {
    if (!is_custom(blocks().back())) send_content("delta", "delta", piece, body);
  }

  void send_closing(std::string& body) override {
    const ReplyBlock& block = blocks().back();
    if (is_custom(block)) {
      const std::string input = input_of(block);
      send_content("delta", "delta", input, body);
      send_content("done", "input", input, body);
    } else {
      send_content("done", block.kind == Kind::kCall ? "arguments" : "text", block.content, body);
    }
    if (block.kind != Kind::kCall) send_part("response.content_part.done", body);
    send_item("response.output_item.done", true, body);
  }

  void send_end(std::string& body) override {
    send(was_cut() ? "response.incomplete" : "response.completed", body,
         [&](JsonWriter& json) { write_whole(json.key("response")); });
  }

  void write_whole(JsonWriter& json) const override {
    open_response(json, was_cut() ? "incomplete" : "completed").key("error").null().key("incomplete_details");
    was_cut() ? json.begin_object().field("reason", "max_output_tokens").end_object() : json.null();
    json.key("usage").begin_object().field("input_tokens", usage().prompt_tokens);
    json.key("input_tokens_details").begin_object().field("cached_tokens", usage().cached_tokens);
    json.field("cache_write_tokens", 0).end_object().field("output_tokens", usage().generated_tokens);
    json.key("output_tokens_details").begin_object().field("reasoning_tokens", reasoning_tokens()).end_object();
    json.field("total_tokens", usage().prompt_tokens + usage().generated_tokens).end_object().end_object();
  }

  ResponsesEcho::Function tool_of(const ReplyBlock& call) const {
    const auto found = echo_.functions.find(call.name);
    return found != echo_.functions.end() ? found->second : ResponsesEcho::Function{.space = {}, .name = call.name};
  }

  bool is_custom(const ReplyBlock& block) const { return block.kind == Kind::kCall && tool_of(block).is_custom; }

  /// Plain text does not show that it was cut, so none of it is given then.
  static std::string input_of(const ReplyBlock& call) {
    return call.is_whole ? Json::parse(call.content).value("input", "") : "";
  }

  template <class Write>
  void send(std::string_view type, std::string& body, const Write& write) {
    write_named_event(body, type, [&](JsonWriter& json) { write(json.field("sequence_number", sequence_++)); });
  }

  void send_item(std::string_view type, bool is_closed, std::string& body) {
    const std::size_t index = blocks().size() - 1;
    send(type, body,
         [&](JsonWriter& json) { write_item(json.field("output_index", index).key("item"), index, is_closed); });
  }

  void send_part(std::string_view type, std::string& body) {
    send(type, body, [&](JsonWriter& json) { write_part(write_place(json).key("part"), blocks().back()); });
  }

  void send_content(std::string_view stage, std::string_view key, std::string_view text, std::string& body) {
    const Kind kind = blocks().back().kind;
    const std::string_view subject = is_custom(blocks().back()) ? "custom_tool_call_input"
                                     : kind == Kind::kCall      ? "function_call_arguments"
                                     : kind == Kind::kText      ? "output_text"
                                                                : "reasoning_text";
    send(fmt::format("response.{}.{}", subject, stage), body, [&](JsonWriter& json) {
      write_place(json).field(key, text);
      if (kind == Kind::kText) json.key("logprobs").raw("[]");
    });
  }

  JsonWriter& write_place(JsonWriter& json) const {
    const std::size_t index = blocks().size() - 1;
    json.field("item_id", item_id(index)).field("output_index", index);
    return blocks().back().kind == Kind::kCall ? json : json.field("content_index", 0);
  }

  std::string item_id(std::size_t index) const {
    const Kind kind = blocks()[index].kind;
    return fmt::format("{}_{}{:02}", kind == Kind::kCall ? "fc" : kind == Kind::kText ? "msg" : "rs", id_, index);
  }

  static void write_part(JsonWriter& json, const ReplyBlock& block) {
    json.begin_object().field("type", block.kind == Kind::kText ? "output_text" : "reasoning_text");
    json.field("text", block.content);
    if (block.kind == Kind::kText) json.key("annotations").raw("[]");
    json.end_object();
  }

  void write_item(JsonWriter& json, std::size_t index, bool is_closed) const {
    const ReplyBlock& block = blocks()[index];
    json.begin_object().field("id", item_id(index));
    json.field("status", !is_closed ? "in_progress" : block.is_whole ? "completed" : "incomplete");
    if (block.kind == Kind::kCall) {
      const ResponsesEcho::Function tool = tool_of(block);
      json.field("type", tool.is_custom ? "custom_tool_call" : "function_call").field("call_id", block.call_id);
      tool.is_custom ? json.field("input", input_of(block)) : json.field("arguments", block.content);
      if (!tool.space.empty()) json.field("namespace", tool.space);
      json.field("name", tool.name);
    } else {
      if (block.kind == Kind::kText) json.field("type", "message").field("role", "assistant");
      if (block.kind == Kind::kReasoning) json.field("type", "reasoning").key("summary").raw("[]");
      json.key("content").begin_array();
      if (is_closed) write_part(json, block);
      json.end_array();
    }
    json.end_object();
  }

  JsonWriter& open_response(JsonWriter& json, std::string_view status) const {
    json.begin_object().field("id", "resp_" + id_).field("object", "response").field("created_at", created_);
    json.field("model", host_.options.model_name).field("status", status).raw(echo_.fields).key("output").begin_array();
    for (std::size_t index = 0; index < blocks().size(); ++index) write_item(json, index, true);
    return json.end_array();
  }

  /// An event does not say which of its tokens were reasoning, so the text is counted.
  std::int64_t reasoning_tokens() const {
    std::int64_t count = 0;
    for (const ReplyBlock& block : blocks()) {
      if (block.kind == Kind::kReasoning) count += std::ssize(host_.tokenizer().encode(block.content, false));
    }
    return std::min(count, usage().generated_tokens);
  }

  const Host& host_;
  ResponsesEcho echo_;
  std::string id_ = new_completion_id("");
  std::int64_t created_ = unix_seconds();
  std::int64_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<Responder> responses_responder(const Host& host, const ChatShape& shape, ResponsesEcho echo) {
  return std::make_unique<ResponsesResponder>(host, shape, std::move(echo));
}

}  // namespace unspool::server
