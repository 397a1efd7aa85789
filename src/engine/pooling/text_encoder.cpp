#include "engine/pooling/text_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"

namespace unspool {
namespace {

/// Less than this is tokenized sooner than a thread starts.
constexpr std::size_t kBytesForAThread = std::size_t{64} << 10;

/// The lengths that the strategy "longest_first" leaves of two texts that do not fit together.
std::pair<std::size_t, std::size_t> share_room(std::size_t first, std::size_t second, std::size_t room) {
  const std::size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

void append_tokens(std::span<const TokenId> tokens, Text& text) {
  text.tokens.insert(text.tokens.end(), tokens.begin(), tokens.end());
}

}  // namespace

TextEncoder::TextEncoder(const PooledModel& model, std::optional<text::Tokenizer> tokenizer, int context, int threads)
    : tokenizer_(std::move(tokenizer)),
      task_(model.task),
      positions_(model.positions),
      settings_(model.settings),
      vocabulary_(model.program.prompt_vocabulary()),
      width_(model.program.values.back().width),
      context_(context),
      threads_(threads) {
  if (task_ != Task::kRerank) return;
  if (!tokenizer_) refuse("a reranker needs a tokenizer, and the model has none that unspool reads");
  if (tokenizer_->pair_frame() == nullptr) refuse("the tokenizer's template for a pair of texts is not implemented");
  pair_ = *tokenizer_->pair_frame();
}

std::shared_ptr<TextJob> TextEncoder::encode(const TextRequest& request) const {
  const Shared shared = share(request);
  auto job = std::make_shared<TextJob>(request, shape_for(request.options));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    constexpr std::size_t kRun = 16;
    for (std::size_t first = 0; (first = next.fetch_add(kRun)) < request.texts.size();) {
      for (std::size_t index = first; index < std::min(first + kRun, request.texts.size()); ++index) {
        try {
          encode_one(request.texts[index], shared, *job, index);
        } catch (const InputError&) {
          job->set_error(index, std::current_exception());
        }
      }
    }
  };
  std::size_t bytes = 0;
  for (const Prompt& each : request.texts) bytes += std::visit([](const auto& items) { return items.size(); }, each);
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(threads_, bytes / kBytesForAThread)) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  job->seal();
  return job;
}

VectorShape TextEncoder::shape_for(const TextOptions& options) const {
  if (task_ == Task::kRerank) {
    if (options.dimensions == 0 && !options.normalize) return {1, false, 1};
    const char* name = options.normalize ? "normalize" : "dimensions";
    refuse_param(name, "{} is for vectors, but a reranker gives scores", name);
  }
  if (options.dimensions < 0 || options.dimensions > width_) {
    refuse_param("dimensions", "dimensions must be between 1 and the model's {}, not {}", width_, options.dimensions);
  }
  const bool normalises = options.normalize.value_or(settings_.normalises);
  if (options.dimensions > 0) return {options.dimensions, normalises, options.dimensions};
  // The model's own Normalize comes before its truncate_dim, and a caller's after it.
  const int kept = settings_.kept_dimensions > 0 ? std::min(settings_.kept_dimensions, width_) : width_;
  return {options.normalize ? kept : width_, normalises, kept};
}

std::string TextEncoder::prompt_for(const TextOptions& options) const {
  if (options.prompt_name.empty()) return options.prompt_prefix.value_or(settings_.default_prompt);
  if (options.prompt_prefix) refuse_param("prompt_name", "give only one of prompt_name and prompt_prefix");
  if (const auto named = settings_.prompts.find(options.prompt_name); named != settings_.prompts.end()) {
    return named->second;
  }
  std::vector<std::string> names;
  for (const auto& [name, prompt] : settings_.prompts) names.push_back(printable(name));
  refuse_param("prompt_name", "prompt_name is \"{}\", but the model {}", printable(options.prompt_name),
               names.empty() ? "names no prompts; prompt_prefix takes any text"
                             : fmt::format("has only {}", fmt::join(names, ", ")));
}

TextEncoder::Shared TextEncoder::share(const TextRequest& request) const {
  const TextOptions& options = request.options;
  if (request.query.has_value() != (task_ == Task::kRerank)) {
    refuse_param("model", "this model's task is to {}, not to {}", name_of(task_), request.query ? "rerank" : "embed");
  }
  if (options.max_prompt_tokens < 0) {
    refuse_param("max_prompt_tokens", "max_prompt_tokens must be at least 1, not {}", options.max_prompt_tokens);
  }
  Shared shared{.limit = options.max_prompt_tokens > 0 ? std::min(options.max_prompt_tokens, context_) : context_,
                .truncates = options.truncate,
                .prompt = prompt_for(options)};
  for (const auto& [name, text] :
       {std::pair("prompt_prefix", shared.prompt), std::pair("query", request.query.value_or(""))}) {
    if (text::valid_prefix_size(text) < text.size()) refuse_param(name, "{} is not valid UTF-8", name);
  }
  if (request.query) shared.query = tokenize(shared.prompt + *request.query);
  if (!shared.prompt.empty() && !settings_.pools_prompt && !request.query) {
    const std::vector<TokenId> alone = tokenizer().encode(shared.prompt);
    const bool ends_specially = !alone.empty() && tokenizer().is_special(alone.back());
    shared.prompt_tokens = static_cast<int>(alone.size()) - (ends_specially ? 1 : 0);
  }
  return shared;
}

const text::Tokenizer& TextEncoder::tokenizer() const {
  if (!tokenizer_) refuse("the model has no tokenizer that unspool reads, so it works with token ids only");
  return *tokenizer_;
}

std::vector<TokenId> TextEncoder::tokenize(std::string_view text) const {
  return tokenizer().encode(text, {.add_special_tokens = false});
}

void TextEncoder::encode_one(const Prompt& input, const Shared& shared, TextJob& job, std::size_t index) const {
  const auto* words = std::get_if<std::string>(&input);
  std::vector<TokenId> own;
  if (words != nullptr)
    own = shared.query || shared.prompt.empty() ? tokenize(*words) : tokenize(shared.prompt + *words);
  const std::vector<TokenId>& tokens = words != nullptr ? own : std::get<std::vector<TokenId>>(input);
  Text text;
  const std::size_t cut =
      shared.query ? frame_pair(tokens, shared, text) : frame_text(tokens, words != nullptr, shared, text);
  if (words != nullptr) text.first_pooled = shared.prompt_tokens;
  if (text.first_pooled >= text.length()) refuse("the text has no tokens to pool");
  for (const TokenId id : text.tokens) {
    if (id < 0 || id >= vocabulary_)
      refuse("it holds the token {}, but the model's ids run from 0 to {}", id, vocabulary_ - 1);
  }
  job.set_text(index, std::move(text), static_cast<int>(cut));
}

std::size_t TextEncoder::room_for(std::size_t tokens, std::size_t frame, const Shared& shared) const {
  const auto limit = static_cast<std::size_t>(shared.limit);
  if (tokens + frame <= limit) return tokens;
  if (!shared.truncates) {
    refuse("{} {} tokens, but the limit is {}; truncate cuts what is over",
           shared.query ? "the query and the document have" : "the text has", tokens + frame, limit);
  }
  if (frame >= limit) refuse("a limit of {} tokens leaves no room beside the {} special ones", limit, frame);
  return limit - frame;
}

void TextEncoder::append_kept(std::span<const TokenId> tokens, std::size_t count, Text& text) const {
  append_tokens(settings_.cuts_start ? tokens.last(count) : tokens.first(count), text);
}

std::size_t TextEncoder::frame_text(std::span<const TokenId> tokens, bool adds_special, const Shared& shared,
                                    Text& text) const {
  const std::span<const TokenId> before = adds_special ? tokenizer().opening() : std::span<const TokenId>();
  const std::span<const TokenId> after = adds_special ? tokenizer().closing() : std::span<const TokenId>();
  const std::size_t kept = room_for(tokens.size(), before.size() + after.size(), shared);
  text.tokens.reserve(before.size() + kept + after.size());
  append_tokens(before, text);
  append_kept(tokens, kept, text);
  append_tokens(after, text);
  number_positions(text, text.tokens.size());
  return tokens.size() - kept;
}

std::size_t TextEncoder::frame_pair(std::span<const TokenId> document, const Shared& shared, Text& text) const {
  const std::span<const TokenId> query = shared.query ? std::span(*shared.query) : std::span<const TokenId>();
  const std::size_t both = query.size() + document.size();
  const std::size_t room = room_for(both, pair_.before.size() + pair_.between.size() + pair_.after.size(), shared);
  const auto [first, second] = share_room(query.size(), document.size(), room);
  append_tokens(pair_.before, text);
  append_kept(query, first, text);
  append_tokens(pair_.between, text);
  const std::size_t second_start = text.tokens.size();
  append_kept(document, second, text);
  append_tokens(pair_.after, text);
  number_positions(text, pair_.types_second && positions_.type_rows > 0 ? second_start : text.tokens.size());
  return both - room;
}

void TextEncoder::number_positions(Text& text, std::size_t second_start) const {
  const std::optional<TokenId> pad = positions_.pad;
  if (!pad && second_start == text.tokens.size()) return;
  int next = pad ? *pad + 1 : 0;
  text.position_ids.reserve(text.tokens.size());
  for (std::size_t i = 0; i < text.tokens.size(); ++i) {
    const int row = text.tokens[i] == pad ? text.tokens[i] : next++;
    text.position_ids.push_back(i < second_start ? row : positions_.type_rows + row);
  }
}

}  // namespace unspool
