#include "text/tokenizer.h"

#include <limits>
#include <utility>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "text/added_tokens.h"
#include "text/decoder.h"
#include "text/document.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/word_model.h"

namespace unspool::text {
namespace {

// Training leaves these two settings in many published files. They are harmless until they would change a text's ids.

void check_padding(std::optional<Field> padding) {
  if (!padding) return;
  const Field strategy = (*padding)["strategy"];
  if (!strategy.is_string() || strategy.string() != "BatchLongest" || padding->find("pad_to_multiple_of")) {
    padding->refuse("is not supported, because it would change prompts: set it to null");
  }
}

std::int32_t most_ids_of(std::optional<Field> truncation) {
  constexpr std::int32_t kNoLimit = std::numeric_limits<std::int32_t>::max();
  return truncation ? (*truncation)["max_length"].integer(kNoLimit) : kNoLimit;
}

}  // namespace

class Pipeline {
 public:
  explicit Pipeline(Field root)
      : model(WordModel::load(root["model"])),
        normalizer(root.find("normalizer")),
        added(root.find("added_tokens"), model->vocabulary(), normalizer),
        pre_tokenizer(root.find("pre_tokenizer")),
        post_processor(PostProcessor::load(root.find("post_processor"), added.id_count())),
        decoder(root.find("decoder")),
        most_ids(most_ids_of(root.find("truncation"))) {}

  void encode(std::string_view text, std::vector<TokenId>& ids) const {
    Words words;
    for (const auto& [raw_span, raw_id] : added.raw().split(text)) {
      if (raw_id) {
        ids.push_back(*raw_id);
        continue;
      }
      const std::string normalized = normalizer.apply(raw_span.of(text));
      for (const auto& [span, id] : added.normalized().split(normalized)) {
        if (id) {
          ids.push_back(*id);
          continue;
        }
        words.assign(span.of(normalized), raw_span.begin == 0 && span.begin == 0);
        pre_tokenizer.apply(words);
        model->encode(words, ids);
      }
    }
  }

  /// Nothing for a special token, or for an id that no token has.
  std::optional<std::string_view> visible_token(TokenId id) const {
    const AddedTokens::Token* token = added.find(id);
    if (token == nullptr) return model->vocabulary().text(id);
    if (token->special) return std::nullopt;
    return token->text;
  }

  std::unique_ptr<const WordModel> model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  std::int32_t most_ids;
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

std::optional<Tokenizer> Tokenizer::from_folder(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  std::error_code error;
  if (!exists(symlink_status(file, error))) return std::nullopt;
  return from_file(file);
}

Tokenizer Tokenizer::from_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  return from_json(file.text(), path.string());
}

Tokenizer Tokenizer::from_json(std::string_view json, std::string_view origin) {
  const Document document(json, origin);
  check_padding(document.root().find("padding"));
  return Tokenizer(std::make_shared<const Pipeline>(document.root()));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  if (const std::size_t valid = valid_prefix_size(text); valid < text.size()) {
    const bool cut = first_sequence(text.substr(valid)).kind == Utf8Sequence::Kind::kUnfinished;
    refuse("the text is not valid UTF-8: byte 0x{:02X} at offset {} {}", static_cast<unsigned char>(text[valid]), valid,
           cut ? "begins a character that the text ends inside" : "does not begin a valid character");
  }
  const PostProcessor none;
  const PostProcessor& frame = options.add_special_tokens ? pipeline_->post_processor : none;
  std::vector<TokenId> ids = frame.prefix;
  pipeline_->encode(text, ids);
  ids.insert(ids.end(), frame.suffix.begin(), frame.suffix.end());
  if (std::ssize(ids) > pipeline_->most_ids) {
    refuse("the text has {} tokens, which truncation in tokenizer.json would cut to {}: set that field to null",
           ids.size(), pipeline_->most_ids);
  }
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  StreamDecoder stream(*this);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text + stream.flush();
}

std::size_t Tokenizer::id_count() const { return pipeline_->added.id_count(); }

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt)
    : pipeline_(tokenizer.pipeline_), state_(std::make_unique<DecoderState>()) {
  for (const TokenId id : prompt) push(id);
}

StreamDecoder::StreamDecoder(StreamDecoder&& other) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&& other) noexcept = default;
StreamDecoder::~StreamDecoder() = default;

std::string StreamDecoder::push(TokenId id) {
  const std::optional<std::string_view> token = pipeline_->visible_token(id);
  return token ? pipeline_->decoder.push(*token, *state_) : std::string();
}

std::string StreamDecoder::flush() { return pipeline_->decoder.flush(*state_); }

}  // namespace unspool::text
