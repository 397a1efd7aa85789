// The reply of OpenAI's chat completions.

#include <utility>
#include <vector>

#include "server/protocols/routes/chat/responders.h"
#include "server/protocols/routes/openai_reply.h"
#include "server/protocols/routes/transcript.h"

namespace unspool::server {
namespace {

struct ChatChoice {
  /// Without its tokens. A stream keeps nothing here.
  Completion whole;
  /// The items of logprobs.content that are yet to be sent, as JSON.
  std::string scores;
  bool opened = false;
};

std::string_view chat_finish_name(FinishReason reason) {
  return reason == FinishReason::kToolCalls ? "tool_calls" : reason == FinishReason::kStop ? "stop" : "length";
}

/// Clients join repeated strings, so only a call's first piece has its id and name.
void write_chat_call(JsonWriter& json, const ToolCall& call, bool indexed) {
  json.begin_object();
  if (indexed) json.field("index", call.index);
  if (!call.name.empty()) json.field("id", call.id).field("type", "function");
  json.key("function").begin_object();
  if (!call.name.empty()) json.field("name", call.name);
  json.field("arguments", call.arguments).end_object().end_object();
}

class ChatResponder final : public Responder {
 public:
  ChatResponder(const Host& host, const ChatShape& shape) : tokenizer_(host.engine.tokenizer()), shape_(shape) {
    JsonWriter json(opening_);
    json.begin_object().field("id", new_completion_id("chatcmpl-"));
    json.field("object", shape.stream ? "chat.completion.chunk" : "chat.completion");
    json.field("created", unix_seconds()).field("model", host.options.model_name);
  }

  void begin(int /*index*/, const Request& request, Result head, int choices) override {
    if (head.seed) JsonWriter(opening_ += ',').field("seed", *head.seed);
    has_scores_ = request.logprobs.has_value();
    choices_.resize(choices);
  }

  bool add(int /*index*/, const Event& event, std::string& body) override {
    if (shape_.stream) {
      stream(event, body);
    } else {
      gather(event.delta, choices_[event.choice]);
    }
    return true;
  }

  void end(const Usage& usage, std::string& body) override {
    const auto write_closing = [&](JsonWriter& json) {
      json.raw(opening_).key("choices").begin_array();
      for (int number = 0; !shape_.stream && number < std::ssize(choices_); ++number) write_whole(json, number);
      write_openai_usage(json.end_array(), usage);
      json.end_object();
    };
    if (shape_.stream) {
      if (shape_.include_usage) write_event(body, write_closing);
      body += "data: [DONE]\n\n";
    } else {
      JsonWriter json(body);
      write_closing(json);
    }
  }

 private:
  void gather(const Completion& delta, ChatChoice& choice) const {
    add_scores(delta, choice.scores);
    Completion& whole = choice.whole;
    whole.text += delta.text;
    if (shape_.shows_reasoning) whole.reasoning += delta.reasoning;
    whole.finish_reason = delta.finish_reason;
    for (const ToolCall& piece : delta.tool_calls) {
      if (piece.index < std::ssize(whole.tool_calls)) {
        whole.tool_calls[piece.index].arguments += piece.arguments;
      } else {
        whole.tool_calls.push_back(piece);
      }
    }
  }

  // Continue reads only one of reasoning, text and a call from each chunk.
  void stream(const Event& event, std::string& body) {
    ChatChoice& choice = choices_[event.choice];
    const Completion& delta = event.delta;
    const auto send = [&](const auto& write_delta, FinishReason reason) {
      write_event(body, [&](JsonWriter& json) {
        json.raw(opening_).key("choices").begin_array().begin_object().field("index", event.choice);
        write_delta(json.key("delta").begin_object());
        write_choice_end(json.end_object(), !choice.scores.empty(), choice, reason);
        json.end_array();
        if (shape_.include_usage) json.key("usage").null();
        json.end_object();
      });
    };
    constexpr FinishReason kMore = FinishReason::kUnfinished;
    if (!std::exchange(choice.opened, true)) {
      send([](JsonWriter& json) { json.field("role", "assistant").field("content", ""); }, kMore);
    }
    add_scores(delta, choice.scores);
    if (shape_.shows_reasoning && !delta.reasoning.empty()) {
      send([&](JsonWriter& json) { json.field("reasoning_content", delta.reasoning); }, kMore);
    }
    if (!delta.text.empty()) send([&](JsonWriter& json) { json.field("content", delta.text); }, kMore);
    for (const ToolCall& piece : delta.tool_calls) {
      const auto write_piece = [&](JsonWriter& json) {
        write_chat_call(json.key("tool_calls").begin_array(), piece, true);
        json.end_array();
      };
      send(write_piece, kMore);
    }
    if (delta.finish_reason != kMore) send([](JsonWriter& /*json*/) {}, delta.finish_reason);
  }

  void write_whole(JsonWriter& json, int number) {
    ChatChoice& choice = choices_[number];
    const Completion& whole = choice.whole;
    json.begin_object().field("index", number).key("message").begin_object().field("role", "assistant").key("content");
    whole.text.empty() && !whole.tool_calls.empty() ? json.null() : json.value(whole.text);
    if (!whole.reasoning.empty()) json.field("reasoning_content", whole.reasoning);
    if (!whole.tool_calls.empty()) {
      json.key("tool_calls").begin_array();
      for (const ToolCall& call : whole.tool_calls) write_chat_call(json, call, false);
      json.end_array();
    }
    const bool is_finished = whole.finish_reason != FinishReason::kUnfinished;
    write_choice_end(json.end_object(), has_scores_, choice, is_finished ? whole.finish_reason : FinishReason::kLength);
  }

  static void write_choice_end(JsonWriter& json, bool with_scores, ChatChoice& choice, FinishReason reason) {
    json.key("logprobs");
    if (with_scores) {
      json.begin_object().key("content").begin_array().raw(std::exchange(choice.scores, {})).end_array().end_object();
    } else {
      json.null();
    }
    json.key("finish_reason");
    reason == FinishReason::kUnfinished ? json.null() : json.value(chat_finish_name(reason));
    json.end_object();
  }

  void add_scores(const Completion& delta, std::string& scores) const {
    if (!has_scores_) return;
    const bool has_end_token =
        !delta.token_ids.empty() && !delta.stop_string &&
        (delta.finish_reason == FinishReason::kStop || delta.finish_reason == FinishReason::kToolCalls) &&
        tokenizer_->is_special(delta.token_ids.back());
    for (std::size_t i = 0; i < delta.token_ids.size() - (has_end_token ? 1 : 0); ++i) {
      if (!scores.empty()) scores += ',';
      JsonWriter json(scores);
      open_score(json, {delta.token_ids[i], delta.logprobs.at(i)}).key("top_logprobs").begin_array();
      if (!delta.top_logprobs.empty()) {
        for (const TokenLogprob& other : delta.top_logprobs.at(i)) open_score(json, other).end_object();
      }
      json.end_array().end_object();
    }
  }

  JsonWriter& open_score(JsonWriter& json, const TokenLogprob& token) const {
    json.begin_object().field("token", token_name(tokenizer_, token.id)).field("logprob", token.logprob);
    json.key("bytes").begin_array();
    for (const char byte : tokenizer_->token_bytes(token.id)) json.value(static_cast<unsigned char>(byte));
    return json.end_array();
  }

  /// A chat cannot begin without one.
  const std::optional<Tokenizer>& tokenizer_;
  ChatShape shape_;
  bool has_scores_ = false;
  /// The open object with the fields that every message repeats.
  std::string opening_;
  std::vector<ChatChoice> choices_;
};

}  // namespace

std::unique_ptr<Responder> chat_responder(const Host& host, const ChatShape& shape) {
  return std::make_unique<ChatResponder>(host, shape);
}

}  // namespace unspool::server
