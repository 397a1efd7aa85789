#include "tokenizer/models/marian_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>

#include "base/fail.h"
#include "tokenizer/stages/byte_tokens.h"

namespace unspool::text {
namespace {

std::optional<Unigram> plain_unigram_of(const SentencePieceFile& file) {
  const sentencepiece::SentencePieceProcessor& model = file.processor;
  if (!file.is_unigram || model.GetPieceSize() > kMaxTokenId) return std::nullopt;
  Unigram::Settings settings = {.unknown_id = model.unk_id(), .single_precision = true};
  for (int id = 0; id < model.GetPieceSize(); ++id) {
    if (model.IsControl(id) || model.IsUnknown(id)) {
      settings.pieces.emplace_back();  // No text spells these.
    } else if (model.GetScore(id) < 0 && !model.IsUnused(id)) {
      settings.pieces.push_back({model.IdToPiece(id), model.GetScore(id)});
    } else {
      return std::nullopt;  // Bytes and user-defined pieces have rules of their own.
    }
  }
  return Unigram(settings);
}

}  // namespace

MarianModel::MarianModel(const std::filesystem::path& pieces, Field tokens, std::string_view unknown)
    : file_(pieces), recutter_(plain_unigram_of(file_)), vocabulary_(Vocabulary::load(tokens)) {
  const std::optional<TokenId> id = vocabulary_.find(unknown);
  if (!id) tokens.refuse(fmt::format("the unknown token \"{}\" is missing", unknown));
  unknown_id_ = *id;
}

void MarianModel::encode(const Words& words, std::vector<TokenId>& ids) const {
  const auto append = [&](std::string_view piece) { ids.push_back(vocabulary_.find(piece).value_or(unknown_id_)); };
  std::vector<std::string> pieces;
  for (const Span span : words.spans()) {
    std::string_view text = span.of(words.text());
    // A model with several target languages is told which to write by a leading code, such as ">>fr<<".
    if (const std::size_t close = text.starts_with(">>") ? text.find("<<") : std::string_view::npos;
        close != std::string_view::npos) {
      append(text.substr(0, close + 2));
      text.remove_prefix(close + 2);
    }
    if (const auto status = file_.processor.Encode(text, &pieces); !status.ok()) {
      refuse("sentencepiece cannot encode the text: {}", status.message());
    }
    if (recutter_) {
      const std::string normalized = fmt::to_string(fmt::join(pieces, ""));
      for (const std::string_view piece : recutter_->split(normalized)) append(piece);
    } else {
      for (const std::string& piece : pieces) append(piece);
    }
  }
}

std::optional<std::string_view> MarianModel::visible_text(TokenId id) const {
  const std::optional<std::string_view> text = vocabulary_.text(id);
  if (id == unknown_id_ || (text && file_.processor.IsControl(file_.processor.PieceToId(*text)))) return std::nullopt;
  return text;
}

bool MarianModel::has_byte_pieces() const {
  return file_.processor.IsByte(file_.processor.PieceToId(byte_fallback_token(0)));
}

}  // namespace unspool::text
