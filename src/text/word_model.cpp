#include "text/word_model.h"

#include "text/bpe.h"

namespace unspool::text {

std::unique_ptr<const WordModel> WordModel::load(Field model) {
  // Older files, GPT-2's among them, give no type.
  const std::optional<Field> type = model.find("type");
  if (type && type->string() != "BPE") type->refuse_choice("BPE");
  if (!type && !model.find("merges")) model.refuse("has neither a type nor merges, and only BPE is supported");
  return std::make_unique<Bpe>(model);
}

}  // namespace unspool::text
