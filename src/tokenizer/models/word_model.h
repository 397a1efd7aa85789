#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/vocabulary.h"
#include "tokenizer/words.h"

namespace unspool::text {

/// The file's "model": turns words into ids. It is the only stage that tells BPE from other kinds of tokenizer.
class WordModel {
 public:
  static std::unique_ptr<const WordModel> load(Field model);
  virtual ~WordModel() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  /// Appends to `ids`.
  virtual void encode(const Words& words, std::vector<TokenId>& ids) const = 0;
  /// What the decoder is given for an id, if anything.
  virtual std::optional<std::string_view> visible_text(TokenId id) const { return vocabulary().text(id); }
};

}  // namespace unspool::text
