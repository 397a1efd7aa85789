// The reply of Anthropic's messages API.

#include "server/protocols/routes/chat/block_responder.h"

namespace unspool::server {
namespace {

// Some clients drop a block of thinking that has none. Nothing checks it.
constexpr std::string_view kThinkingSignature = "unsigned";

class AnthropicResponder final : public BlockResponder {
 public:
  AnthropicResponder(const Host& host, const ChatShape& shape)
      : BlockResponder(shape), model_(host.options.model_name) {}

 private:
  using Kind = ReplyBlock::Kind;

  void send_start(std::string& body) override {
    write_named_event(body, "message_start", [&](JsonWriter& json) { write_message(json.key("message"), false); });
  }

  void send_opening(std::string& body) override {
    write_named_event(body, "content_block_start", [&](JsonWriter& json) {
      write_block(json.field("index", blocks().size() - 1).key("content_block"), blocks().back());
    });
  }

  void send_piece(std::string_view piece, std::string& body) override {
    switch (blocks().back().kind) {
      case Kind::kReasoning: return send_delta("thinking_delta", "thinking", piece, body);
      case Kind::kText: return send_delta("text_delta", "text", piece, body);
      case Kind::kCall: return send_delta("input_json_delta", "partial_json", piece, body);
    }
  }

  void send_closing(std::string& body) override {
    if (blocks().back().kind == Kind::kReasoning) send_delta("signature_delta", "signature", kThinkingSignature, body);
    write_named_event(body, "content_block_stop", [&](JsonWriter& json) { json.field("index", blocks().size() - 1); });
  }

  void send_end(std::string& body) override {
    write_named_event(body, "message_delta", [&](JsonWriter& json) {
      write_stop(json.key("delta").begin_object());
      write_usage(json.end_object());
    });
    write_named_event(body, "message_stop", [](JsonWriter& /*json*/) {});
  }

  void write_whole(JsonWriter& json) const override { write_message(json, true); }

  void send_delta(std::string_view type, std::string_view key, std::string_view piece, std::string& body) const {
    write_named_event(body, "content_block_delta", [&](JsonWriter& json) {
      json.field("index", blocks().size() - 1).key("delta").begin_object();
      json.field("type", type).field(key, piece).end_object();
    });
  }

  static void write_block(JsonWriter& json, const ReplyBlock& block) {
    json.begin_object();
    if (block.kind == Kind::kReasoning) {
      json.field("type", "thinking").field("thinking", block.content);
      json.field("signature", block.content.empty() ? "" : kThinkingSignature);
    } else if (block.kind == Kind::kText) {
      json.field("type", "text").field("text", block.content);
    } else {
      json.field("type", "tool_use").field("id", block.call_id).field("name", block.name);
      json.key("input").raw(block.is_whole ? std::string_view(block.content) : "{}");
    }
    json.end_object();
  }

  void write_message(JsonWriter& json, bool has_ended) const {
    json.begin_object().field("id", id_).field("type", "message").field("role", "assistant").field("model", model_);
    json.key("content").begin_array();
    for (const ReplyBlock& block : blocks()) write_block(json, block);
    json.end_array();
    if (has_ended) {
      write_stop(json);
    } else {
      json.key("stop_reason").null().key("stop_sequence").null();
    }
    write_usage(json);
    json.end_object();
  }

  void write_stop(JsonWriter& json) const {
    const std::string_view reason = was_cut()                                     ? "max_tokens"
                                    : finish_reason() == FinishReason::kToolCalls ? "tool_use"
                                    : stop_string()                               ? "stop_sequence"
                                                                                  : "end_turn";
    json.field("stop_reason", reason).key("stop_sequence");
    reason == "stop_sequence" ? json.value(*stop_string()) : json.null();
  }

  void write_usage(JsonWriter& json) const {
    json.key("usage").begin_object().field("input_tokens", usage().prompt_tokens - usage().cached_tokens);
    json.field("cache_creation_input_tokens", 0).field("cache_read_input_tokens", usage().cached_tokens);
    json.field("output_tokens", usage().generated_tokens).end_object();
  }

  std::string id_ = new_completion_id("msg_");
  const std::string& model_;
};

}  // namespace

std::unique_ptr<Responder> anthropic_responder(const Host& host, const ChatShape& shape) {
  return std::make_unique<AnthropicResponder>(host, shape);
}

}  // namespace unspool::server
