#include "tokenizer/models/word_model.h"

#include "tokenizer/models/bpe.h"
#include "tokenizer/models/unigram.h"
#include "tokenizer/models/word_piece.h"

namespace unspool::text {

std::unique_ptr<const WordModel> WordModel::load(Field model) {
  // Older files, GPT-2's and T5's among them, give no type.
  const std::optional<Field> type = model.find("type");
  if (type ? type->string() == "BPE" : model.find("merges").has_value()) return std::make_unique<Bpe>(model);
  if (type ? type->string() == "Unigram" : model["vocab"].is_array()) {
    return std::make_unique<Unigram>(Unigram::Settings::load(model));
  }
  if (type ? type->string() == "WordPiece" : model.find("max_input_chars_per_word").has_value()) {
    return std::make_unique<WordPiece>(model["vocab"], WordPiece::Settings::load(model));
  }
  if (type) type->refuse_choice("BPE, Unigram, WordPiece");
  model.refuse("has no type, and is neither BPE nor Unigram nor WordPiece");
}

}  // namespace unspool::text
