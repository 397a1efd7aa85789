#include "request/prompt_encoder.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "prompt/trimming.h"

namespace unspool {
namespace {

template <class Use>
auto blaming_field(const char* field, Use use) {
  try {
    return use();
  } catch (const InputError& error) {
    refuse_param(field, "{}: {}", field, error.what());
  }
}

std::string_view checked_text(const char* field, std::string_view text) {
  blaming_field(field, [&] { text::check_utf8(text); });
  return text;
}

text::CursorText text_around_cursor(const Request& request) {
  text::CursorText text{.prefix = checked_text("prompt", std::get<std::string>(request.prompt)),
                        .files = request.files,
                        .filename = checked_text("filename", request.filename)};
  if (request.suffix) text.suffix = checked_text("suffix", *request.suffix);
  for (const ContextFile& file : request.files) {
    checked_text("files", file.name);
    checked_text("files", file.text);
  }
  return text;
}

std::vector<TokenId> sorted_ids(const std::optional<std::vector<TokenId>>& given) {
  std::vector<TokenId> ids = given.value_or(std::vector<TokenId>());
  std::ranges::sort(ids);
  return ids;
}

}  // namespace

PromptEncoder::PromptEncoder(text::Tokenizer tokenizer, const ModelDefaults& defaults, const ModelLimits& limits,
                             const EngineOptions& options)
    : tokenizer_(std::move(tokenizer)),
      layout_(text::FimTemplate::of(tokenizer_, options.fim_template)),
      vocabulary_(limits.vocabulary),
      end_tokens_(defaults.end_tokens),
      start_token_(defaults.begin_token),
      on_log_(options.callbacks.on_log) {
  if (!start_token_ && !end_tokens_.empty()) start_token_ = end_tokens_.front();
  if (start_token_ && (*start_token_ < 0 || *start_token_ >= vocabulary_)) start_token_.reset();
  if (defaults.needs_begin_token && tokenizer_.opening().empty()) missing_begin_ = start_token_;
  if (options.interactive && !limits.has_encoder) index();
}

void PromptEncoder::encode(EncodedRequest& encoded, bool heals, std::optional<int> budget,
                           text::KnownPieces* known) const {
  const Request& request = encoded.request;
  const bool is_laid_out = request.suffix || !request.files.empty();
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&request.prompt)) {
    encoded.prompt = *ids;
  } else if (!is_laid_out && !heals && !budget) {
    encoded.prompt = blaming_field("prompt", [&] { return tokenizer_.encode(std::get<std::string>(request.prompt)); });
  } else {
    if (budget && missing_begin_) budget = std::max(1, *budget - 1);
    text::CursorPrompt prompt = write(request, budget, known);
    const bool may_start = is_laid_out || !prompt.ids.empty();
    if (heals) encoded.healing = heal(request, prompt);
    if (prompt.ids.empty() && may_start && start_token_) prompt.ids = {*start_token_};
    encoded.prompt = std::move(prompt.ids);
    encoded.truncated = prompt.trimmed;
  }
  if (missing_begin_ && std::holds_alternative<std::string>(request.prompt) &&
      (encoded.prompt.empty() || encoded.prompt.front() != *missing_begin_)) {
    encoded.prompt.insert(encoded.prompt.begin(), *missing_begin_);
  }
  if (is_laid_out || (layout_.middle && std::ranges::count(encoded.prompt, *layout_.middle) > 0)) {
    encoded.end_tokens = layout_.end_tokens;
  }
}

text::CursorPrompt PromptEncoder::write(const Request& request, std::optional<int> budget,
                                        text::KnownPieces* known) const {
  text::CursorText text = text_around_cursor(request);
  text.known = known;
  if (on_log_ && !text.suffix.value_or("").empty() && !layout_.uses_suffix()) {
    std::call_once(logged_, on_log_,
                   "the suffix is unused: neither the model's tokenizer nor fim_template has a place for it");
  }
  return budget ? text::write_trimmed_prompt(tokenizer_, layout_, text, {*budget, request.max_suffix_tokens})
                : text::write_prompt(tokenizer_, layout_, text);
}

Healing PromptEncoder::heal(const Request& request, text::CursorPrompt& prompt) const {
  // The model needs a token to go on from.
  const std::size_t most = start_token_ || prompt.ids.empty() ? prompt.ids.size() : prompt.ids.size() - 1;
  const auto spell = [&](std::string_view bytes) {
    const std::string_view whole = bytes.substr(0, text::valid_prefix_size(bytes));
    return tokenizer_.encode_piece(whole, {.continues = true, .plain = true, .markers = layout_.markers}).ids;
  };
  const std::vector<TokenId> stops = sorted_ids(request.stop_token_ids);
  const std::vector<TokenId> allowed = sorted_ids(request.allowed_token_ids);
  const auto usable = [&](TokenId id) {
    return !std::ranges::binary_search(stops, id) && (allowed.empty() || std::ranges::binary_search(allowed, id));
  };
  const std::span<const TokenId> before_cursor = std::span(prompt.ids).first(prompt.cursor);
  Healing healing = plan_healing(before_cursor.last(std::min(prompt.last_word, most)), index(), spell, usable);
  const auto cursor = prompt.ids.begin() + std::ssize(before_cursor);
  prompt.ids.erase(cursor - std::ssize(healing.tokens), cursor);
  return healing;
}

const TokenIndex& PromptEncoder::index() const {
  std::call_once(indexed_, [&] {
    std::vector<std::string> bytes(vocabulary_);
    for (TokenId id = 0; id < vocabulary_; ++id) {
      const bool is_text = !tokenizer_.is_special(id) && std::ranges::count(layout_.markers, id) == 0 &&
                           std::ranges::count(end_tokens_, id) == 0;
      if (is_text) bytes[id] = tokenizer_.token_bytes(id);
    }
    index_ = std::make_unique<const TokenIndex>(std::move(bytes));
  });
  return *index_;
}

}  // namespace unspool
