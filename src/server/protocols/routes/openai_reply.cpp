#include "server/protocols/routes/openai_reply.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "server/protocols/routes/transcript.h"

namespace unspool::server {
namespace {

struct OpenAiChoice {
  Transcript transcript;
  bool opened = false;
  std::size_t sent_tokens = 0;
  std::size_t sent_bytes = 0;

  double mean_logprob() const {
    const Completion& whole = transcript.whole();
    if (whole.beam_score || whole.token_ids.empty()) return whole.score();
    return whole.score() / static_cast<double>(whole.token_ids.size());
  }
};

struct OpenAiPrompt {
  /// Kept only where the reply has them.
  std::vector<TokenId> ids;
  std::optional<Transcript> echo;
  std::vector<OpenAiChoice> choices;
};

/// The end of what one message takes from a choice. It starts where the last one ended.
struct Portion {
  std::size_t tokens = 0;
  std::size_t bytes = 0;
};

class OpenAiResponder final : public Responder {
 public:
  OpenAiResponder(const Host& host, const OpenAiShape& shape)
      : tokenizer_(host.engine.tokenizer()), shape_(shape), prompts_(shape.prompts) {
    JsonWriter json(opening_);
    json.begin_object().field("id", new_completion_id()).field("object", "text_completion");
    json.field("created", unix_seconds()).field("model", host.options.model_name);
  }

  void begin(int index, const Request& request, Result head, int choices) override {
    if (head.seed && shape_.prompts == 1) JsonWriter(opening_ += ',').field("seed", *head.seed);
    const auto* written = std::get_if<std::string>(&request.prompt);
    Transcript::Options options{.shows_special = !request.skip_special_tokens.value_or(true)};
    if (written != nullptr && request.token_healing.value_or(false)) options.typed = *written;

    OpenAiPrompt& prompt = prompts_[index];
    if (shape_.prompt_ids) prompt.ids = head.prompt_token_ids;
    if (shape_.echo || shape_.logprobs) {
      const bool as_written = written != nullptr && !(shape_.echo && head.truncated_tokens > 0);
      Completion echo{.text = as_written   ? *written
                              : tokenizer_ ? tokenizer_->decode(head.prompt_token_ids)
                                           : "",
                      .token_ids = std::move(head.prompt_token_ids),
                      .logprobs = std::move(head.prompt_logprobs),
                      .top_logprobs = std::move(head.prompt_top_logprobs),
                      .finish_reason = FinishReason::kLength};
      options.first_character = count_characters(echo.text);
      if (shape_.echo) prompt.echo.emplace(tokenizer_, Transcript::Options{.is_prompt = true}).add(echo);
    }
    prompt.choices.assign(choices, {Transcript(tokenizer_, options)});
  }

  bool add(int index, const Event& event, std::string& body) override {
    OpenAiPrompt& prompt = prompts_[index];
    OpenAiChoice& choice = prompt.choices[event.choice];
    const Transcript& transcript = choice.transcript;
    choice.transcript.add(event.delta);
    if (!shape_.stream) return true;

    // A reader that fell behind still gets one token in each event.
    const int number = index * static_cast<int>(prompt.choices.size()) + event.choice;
    const auto send = [&](Portion portion, bool last) {
      write_event(body, [&](JsonWriter& json) {
        write_choice(json.raw(opening_).key("choices").begin_array(), number, prompt, choice, portion, last);
        json.end_array();
        if (shape_.include_usage) json.key("usage").null();
        json.end_object();
      });
    };
    while (choice.sent_tokens + 1 < transcript.placed()) {
      const std::size_t next = choice.sent_tokens + 1;
      send({next, std::max(choice.sent_bytes, transcript.byte_of(next))}, false);
    }
    const Portion rest = all_of(choice);
    if (rest.tokens > choice.sent_tokens || rest.bytes > choice.sent_bytes || transcript.finished()) {
      send(rest, transcript.finished());
    }
    return true;
  }

  void end(const Usage& usage, std::string& body) override {
    const auto write_closing = [&](JsonWriter& json) {
      json.raw(opening_).key("choices").begin_array();
      if (!shape_.stream) write_all_choices(json);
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
  static Portion all_of(const OpenAiChoice& choice) {
    return {choice.transcript.placed(), choice.transcript.whole().text.size()};
  }

  void write_all_choices(JsonWriter& json) {
    int number = 0;
    for (OpenAiPrompt& prompt : prompts_) {
      std::vector<OpenAiChoice>& choices = prompt.choices;
      if (shape_.kept) {
        std::ranges::stable_sort(choices, std::greater(), &OpenAiChoice::mean_logprob);
        choices.erase(choices.begin() + *shape_.kept, choices.end());
      }
      for (OpenAiChoice& choice : choices) write_choice(json, number++, prompt, choice, all_of(choice), true);
    }
  }

  void write_choice(JsonWriter& json, int number, const OpenAiPrompt& prompt, OpenAiChoice& choice, Portion portion,
                    bool last) const {
    const Transcript* echo = prompt.echo && !choice.opened ? &*prompt.echo : nullptr;
    const Completion& whole = choice.transcript.whole();
    const std::string text = whole.text.substr(choice.sent_bytes, portion.bytes - choice.sent_bytes);
    json.begin_object().field("index", number).field("text", echo != nullptr ? echo->whole().text + text : text);

    const auto write_array = [&](std::string_view name, void (Transcript::*write)(JsonWriter&, std::size_t) const) {
      json.key(name).begin_array();
      for (std::size_t i = 0; echo != nullptr && i < echo->placed(); ++i) (echo->*write)(json, i);
      for (std::size_t i = choice.sent_tokens; i < portion.tokens; ++i) (choice.transcript.*write)(json, i);
      json.end_array();
    };
    json.key("logprobs");
    if (shape_.logprobs) {
      json.begin_object();
      write_array("tokens", &Transcript::write_name);
      write_array("token_logprobs", &Transcript::write_logprob);
      write_array("top_logprobs", &Transcript::write_alternatives);
      write_array("text_offset", &Transcript::write_offset);
      json.end_object();
    } else {
      json.null();
    }

    json.key("finish_reason");
    last ? json.value(whole.finish_reason == FinishReason::kStop ? "stop" : "length") : json.null();
    if (shape_.prompt_ids && !choice.opened) {
      json.key("prompt_token_ids").begin_array();
      for (const TokenId id : prompt.ids) json.value(id);
      json.end_array();
    }
    json.key("token_ids").begin_array();
    for (std::size_t i = choice.sent_tokens; i < portion.tokens; ++i) json.value(whole.token_ids[i]);
    json.end_array().end_object();

    choice.opened = true;
    choice.sent_tokens = portion.tokens;
    choice.sent_bytes = portion.bytes;
  }

  const std::optional<Tokenizer>& tokenizer_;
  OpenAiShape shape_;
  /// The open object with the fields that every message repeats.
  std::string opening_;
  std::vector<OpenAiPrompt> prompts_;
};

}  // namespace

void write_openai_usage(JsonWriter& json, const Usage& usage) {
  json.key("usage").begin_object().field("prompt_tokens", usage.prompt_tokens);
  json.field("completion_tokens", usage.generated_tokens);
  json.field("total_tokens", usage.prompt_tokens + usage.generated_tokens);
  json.key("prompt_tokens_details")
      .begin_object()
      .field("cached_tokens", usage.cached_tokens)
      .end_object()
      .end_object();
}

std::unique_ptr<Responder> openai_responder(const Host& host, const OpenAiShape& shape) {
  return std::make_unique<OpenAiResponder>(host, shape);
}

}  // namespace unspool::server
