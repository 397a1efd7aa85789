#include "tokenizer/stages/post_processor.h"

namespace unspool::text {
namespace {

PostProcessor load_template(Field step, std::size_t id_count) {
  PostProcessor result;
  int texts = 0;
  for (const Field piece : step["single"].elements()) {
    if (const std::optional<Field> sequence = piece.find("Sequence")) {
      if ((*sequence)["id"].string() != "A") (*sequence)["id"].refuse_choice("A");
      ++texts;
      continue;
    }
    const Field token = step["special_tokens"][piece["SpecialToken"]["id"].string()];
    for (const Field id : token["ids"].elements()) {
      (texts == 0 ? result.prefix : result.suffix).push_back(id.integer(static_cast<TokenId>(id_count) - 1));
    }
  }
  if (texts != 1) step["single"].refuse("must hold the text exactly once");
  return result;
}

PostProcessor load_roberta(Field step, std::size_t id_count) {
  const auto id_of = [&](std::string_view key) {
    return step[key].pair("a token and its id").second.integer(static_cast<TokenId>(id_count) - 1);
  };
  return {{id_of("cls")}, {id_of("sep")}};
}

}  // namespace

PostProcessor PostProcessor::load(std::optional<Field> stage, std::size_t id_count) {
  std::optional<PostProcessor> result;
  for (const Field step : steps_of(stage, "processors")) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel") continue;  // It moves offsets only.
    if (type != "TemplateProcessing" && type != "RobertaProcessing") {
      step["type"].refuse_choice("ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
    }
    if (result) step.refuse("a second step that adds tokens is not supported");
    result = type == "RobertaProcessing" ? load_roberta(step, id_count) : load_template(step, id_count);
  }
  return result.value_or(PostProcessor{});
}

}  // namespace unspool::text
