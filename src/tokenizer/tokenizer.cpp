#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "tokenizer/files/tokenizer_folder.h"
#include "tokenizer/gguf/gguf_pipeline.h"
#include "tokenizer/pipeline.h"

namespace unspool::text {
namespace {

std::vector<TokenId> encode_whole(const Pipeline& pipeline, std::string_view text, const WordModel& side) {
  const std::optional<Pipeline::Infilling>& infilling = pipeline.infilling;
  if (!infilling || infilling->placeholder.empty()) return pipeline.encode(text, side).ids;
  const std::string_view placeholder = infilling->placeholder;
  const std::string_view before = text.substr(0, text.find(placeholder));
  const std::string_view after = text.substr(std::min(before.size() + placeholder.size(), text.size()));
  if (after.empty()) return pipeline.encode(before, side).ids;
  if (after.find(placeholder) != std::string_view::npos) refuse("the text may hold {} only once", placeholder);

  std::vector<TokenId> ids = {infilling->prefix};
  std::ranges::copy(pipeline.encode(std::string(" ").append(before), side).ids, std::back_inserter(ids));
  ids.push_back(infilling->suffix);
  std::ranges::copy(pipeline.encode(after, side).ids, std::back_inserter(ids));
  ids.push_back(infilling->middle);
  return ids;
}

}  // namespace

void check_utf8(std::string_view text) {
  if (const std::size_t valid = valid_prefix_size(text); valid < text.size()) {
    const bool cut = first_sequence(text.substr(valid)).kind == Utf8Sequence::Kind::kUnfinished;
    refuse("the text is not valid UTF-8: byte 0x{:02X} at offset {} {}", static_cast<unsigned char>(text[valid]), valid,
           cut ? "begins a character that the text ends inside" : "does not begin a valid character");
  }
}

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

std::optional<Tokenizer> Tokenizer::from_folder(const std::filesystem::path& folder) {
  std::optional<Pipeline> pipeline = load_tokenizer_folder(folder);
  if (!pipeline) return std::nullopt;
  return Tokenizer(std::make_shared<const Pipeline>(std::move(*pipeline)));
}

Tokenizer Tokenizer::from_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  return from_json(file.text(), path.string());
}

Tokenizer Tokenizer::from_json(std::string_view json, std::string_view origin) {
  const Document document(json, origin);
  return Tokenizer(std::make_shared<const Pipeline>(Pipeline::load(document.root())));
}

Tokenizer Tokenizer::from_gguf(const GgufVocabulary& vocabulary) {
  return Tokenizer(std::make_shared<const Pipeline>(load_gguf_pipeline(vocabulary)));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  check_utf8(text);
  const PostProcessor none;
  const PostProcessor& frame = options.add_special_tokens ? pipeline_->post_processor : none;
  std::vector<TokenId> ids = encode_whole(*pipeline_, text, options.target ? pipeline_->target() : *pipeline_->model);
  ids.insert(ids.begin(), frame.prefix.begin(), frame.prefix.end());
  ids.insert(ids.end(), frame.suffix.begin(), frame.suffix.end());
  return ids;
}

Piece Tokenizer::encode_piece(std::string_view text, const PieceOptions& options) const {
  // The text after CodeLlama's prefix marker gets its space even where it starts with one.
  if (pipeline_->infilling && options.plain && !options.continues && !text.empty()) {
    return pipeline_->encode(std::string(" ").append(text), *pipeline_->model, options);
  }
  return pipeline_->encode(text, *pipeline_->model, options);
}

std::span<const TokenId> Tokenizer::opening() const { return pipeline_->post_processor.prefix; }
std::span<const TokenId> Tokenizer::closing() const { return pipeline_->post_processor.suffix; }
const PairFrame* Tokenizer::pair_frame() const {
  const std::optional<PairFrame>& pair = pipeline_->post_processor.pair;
  return pair ? &*pair : nullptr;
}

std::optional<TokenId> Tokenizer::end_token() const { return pipeline_->end_token; }
std::span<const std::pair<std::string, std::string>> Tokenizer::named_tokens() const { return pipeline_->named_tokens; }

std::optional<TokenId> Tokenizer::find_marker(std::string_view name) const {
  const std::optional<TokenId> added = pipeline_->added.id_of(name);
  return added || !name.ends_with('>') ? added : pipeline_->model->vocabulary().find(name);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool shows_special) const {
  StreamDecoder stream(*this, {}, shows_special);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text + stream.flush();
}

std::string Tokenizer::token_bytes(TokenId id) const {
  if (const std::optional<std::string_view> token = pipeline_->visible_token(id)) {
    return pipeline_->decoder.bytes(*token);
  }
  if (const AddedTokens::Token* token = pipeline_->added.find(id)) return token->text;
  return std::string(pipeline_->target().vocabulary().text(id).value_or(""));
}

bool Tokenizer::is_special(TokenId id) const { return !pipeline_->visible_token(id) && !token_bytes(id).empty(); }

bool Tokenizer::is_added(TokenId id) const { return pipeline_->added.find(id) != nullptr; }

std::size_t Tokenizer::id_count() const {
  const std::size_t target_count = pipeline_->target().vocabulary().id_count();
  const bool adds_ids = pipeline_->added.id_count() > pipeline_->model->vocabulary().id_count();
  return adds_ids ? std::max(pipeline_->added.id_count(), target_count) : target_count;
}

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool shows_special)
    : pipeline_(tokenizer.pipeline_), state_(std::make_unique<DecoderState>()) {
  if (shows_special) names_ = tokenizer;
  // A token that ends in two ASCII letters leaves the same state whatever came before it.
  const auto settles = [this](TokenId id) {
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    *state_ = {};
    const std::string text = push(id);
    return text.size() >= 2 && is_letter(text.back()) && is_letter(text[text.size() - 2]) && state_->held.empty();
  };
  std::size_t first = prompt.size();
  while (first > 0 && !settles(prompt[first - 1])) --first;
  if (first == 0) *state_ = {};
  for (const TokenId id : prompt.subspan(first)) push(id);
}

StreamDecoder::StreamDecoder(StreamDecoder&& other) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&& other) noexcept = default;
StreamDecoder::~StreamDecoder() = default;

std::string StreamDecoder::push(TokenId id) {
  if (names_ && names_->is_special(id)) return pipeline_->decoder.push(names_->token_bytes(id), *state_);
  const std::optional<std::string_view> token = pipeline_->visible_token(id);
  return token ? pipeline_->decoder.push(*token, *state_) : std::string();
}

std::string StreamDecoder::push_bytes(std::string_view bytes) { return pipeline_->decoder.push_bytes(bytes, *state_); }

std::string StreamDecoder::flush() { return pipeline_->decoder.flush(*state_); }

}  // namespace unspool::text
