#include "tokenizer/stages/post_processor.h"

#include <algorithm>
#include <iterator>

#include "unspool/error.h"

namespace unspool::text {
namespace {

std::vector<TokenId> ids_of_piece(Field step, Field piece, std::size_t id_count) {
  std::vector<TokenId> ids;
  const Field token = step["special_tokens"][piece["SpecialToken"]["id"].string()];
  for (const Field id : token["ids"].elements()) ids.push_back(id.integer(static_cast<TokenId>(id_count) - 1));
  return ids;
}

/// Only a reranker reads it, so a template that cannot serve is no error here.
std::optional<PairFrame> load_pair(Field step, std::size_t id_count) try {
  PairFrame frame;
  int texts = 0;
  for (const Field piece : step["pair"].elements()) {
    const std::optional<Field> sequence = piece.find("Sequence");
    const double type = (sequence ? *sequence : piece["SpecialToken"])["type_id"].number();
    if (!sequence) {
      std::vector<TokenId>& ids = texts == 0 ? frame.before : texts == 1 ? frame.between : frame.after;
      std::ranges::copy(ids_of_piece(step, piece, id_count), std::back_inserter(ids));
    } else if ((*sequence)["id"].string() != (texts++ == 0 ? "A" : "B")) {
      return std::nullopt;
    } else if (texts == 2) {
      frame.types_second = type == 1;
    }
    if (type != (frame.types_second ? 1 : 0)) return std::nullopt;
  }
  return texts == 2 ? std::optional(frame) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

PostProcessor load_template(Field step, std::size_t id_count) {
  PostProcessor result{.pair = load_pair(step, id_count)};
  int texts = 0;
  for (const Field piece : step["single"].elements()) {
    if (const std::optional<Field> sequence = piece.find("Sequence")) {
      if ((*sequence)["id"].string() != "A") (*sequence)["id"].refuse_choice("A");
      ++texts;
      continue;
    }
    std::ranges::copy(ids_of_piece(step, piece, id_count),
                      std::back_inserter(texts == 0 ? result.prefix : result.suffix));
  }
  if (texts != 1) step["single"].refuse("must hold the text exactly once");
  return result;
}

PostProcessor load_named(Field step, std::size_t id_count) {
  const auto id_of = [&](std::string_view key) {
    return step[key].pair("a token and its id").second.integer(static_cast<TokenId>(id_count) - 1);
  };
  const auto make = step["type"].string() == "BertProcessing" ? PostProcessor::bert : PostProcessor::roberta;
  return make({id_of("cls")}, {id_of("sep")});
}

}  // namespace

PostProcessor PostProcessor::bert(const std::vector<TokenId>& start, const std::vector<TokenId>& end) {
  return {start, end, PairFrame{start, end, end, /*types_second=*/true}};
}

PostProcessor PostProcessor::roberta(const std::vector<TokenId>& start, const std::vector<TokenId>& end) {
  std::vector<TokenId> twice = end;
  twice.insert(twice.end(), end.begin(), end.end());
  return {start, end, PairFrame{start, twice, end}};
}

PostProcessor PostProcessor::load(std::optional<Field> stage, std::size_t id_count) {
  std::optional<PostProcessor> result;
  for (const Field step : steps_of(stage, "processors")) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel") continue;  // It moves offsets only.
    if (type != "TemplateProcessing" && type != "RobertaProcessing" && type != "BertProcessing") {
      step["type"].refuse_choice("BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
    }
    if (result) step.refuse("a second step that adds tokens is not supported");
    result = type == "TemplateProcessing" ? load_template(step, id_count) : load_named(step, id_count);
  }
  return result.value_or(PostProcessor{});
}

}  // namespace unspool::text
