#include "text/pipeline.h"

namespace unspool::text {
namespace {

void check_padding(std::optional<Field> padding) {
  if (!padding) return;
  const Field strategy = (*padding)["strategy"];
  if (!strategy.is_string() || strategy.string() != "BatchLongest" || padding->find("pad_to_multiple_of")) {
    padding->refuse("is not supported, because it would change prompts: set it to null");
  }
}

}  // namespace

Pipeline Pipeline::load(Field root) {
  // Training leaves padding and truncation in many published files. They are harmless until they would change ids.
  check_padding(root.find("padding"));
  Pipeline result;
  result.model = WordModel::load(root["model"]);
  result.normalizer = Normalizer(root.find("normalizer"));
  result.added =
      AddedTokens(AddedToken::load_all(root.find("added_tokens")), result.model->vocabulary(), result.normalizer);
  result.pre_tokenizer = PreTokenizer(root.find("pre_tokenizer"));
  result.post_processor = PostProcessor::load(root.find("post_processor"), result.added.id_count());
  result.decoder = Decoder(root.find("decoder"));
  if (const auto truncation = root.find("truncation")) {
    result.most_ids = (*truncation)["max_length"].integer(result.most_ids);
  }
  return result;
}

void Pipeline::encode(std::string_view text, const WordModel& side, std::vector<TokenId>& ids) const {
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
      side.encode(words, ids);
    }
  }
}

std::optional<std::string_view> Pipeline::visible_token(TokenId id) const {
  const AddedTokens::Token* token = added.find(id);
  if (token == nullptr) return target().visible_text(id);
  if (token->special) return std::nullopt;
  return token->text;
}

}  // namespace unspool::text
