#include "tokenizer/files/vocabulary_files.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/has_file.h"
#include "tokenizer/files/tokenizer_config.h"
#include "tokenizer/models/bpe.h"
#include "tokenizer/models/marian_model.h"
#include "tokenizer/models/unigram.h"

namespace unspool::text {
namespace {

namespace fs = std::filesystem;

constexpr SpecialNames kSentencePieceNames = {.eos = "</s>", .unk = "<unk>", .pad = "<pad>"};
constexpr SpecialNames kGpt2Names = {.bos = "<|endoftext|>", .eos = "<|endoftext|>", .unk = "<|endoftext|>"};
constexpr SpecialNames kBartNames = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
constexpr int kT5Sentinels = 100;
constexpr int kMaxT5Sentinels = 100'000;

constexpr std::string_view kT5Stages = R"({
  "pre_tokenizer": {"type": "Sequence",
                    "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]},
  "decoder": {"type": "Metaspace", "replacement": "▁"}})";

/// The class that tokenizer_config.json or config.json names, or else the type of model. Empty where neither is known.
std::string kind_of(const fs::path& folder, const TokenizerConfig& config) {
  std::optional<Field> name = config.find("tokenizer_class");
  std::optional<Document> model;
  if (!name && has_file(folder, "config.json")) {
    const Field root = model.emplace(Document::read(folder / "config.json")).root();
    name = root.find("tokenizer_class");
    if (!name) name = root.find("model_type");
  }
  const std::string_view kind = name ? name->string() : "";
  return std::string(kind.substr(0, kind.rfind("Fast")));
}

bool is_one_of(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

/// The id of a special token, as a list that is empty where its text is.
std::vector<TokenId> ids_of(std::string_view special, const Pipeline& pipeline) {
  std::vector<TokenId> ids;
  ids = pipeline.encode(special, *pipeline.model).ids;
  return ids;
}

Pipeline load_marian(const fs::path& folder, const TokenizerConfig& config) {
  if (const auto options = config.find("sp_model_kwargs"); options && options->members().size() > 0) {
    options->refuse("is not supported");
  }
  const std::string_view unknown = config.special("unk_token", kSentencePieceNames.unk);
  const Document tokens = Document::read(folder / "vocab.json");
  std::optional<Document> separate;
  if (config.flag("separate_vocabs")) separate = Document::read(folder / "target_vocab.json");

  Pipeline result;
  result.model = std::make_unique<MarianModel>(folder / "source.spm", tokens.root(), unknown);
  auto target = std::make_unique<MarianModel>(folder / "target.spm", (separate ? *separate : tokens).root(), unknown);
  result.decoder = Decoder::marian(target->has_byte_pieces());
  result.target_model = std::move(target);
  result.added = AddedTokens(config.added_tokens(kSentencePieceNames), result.model->vocabulary(), result.normalizer);
  result.post_processor.suffix = ids_of(config.special("eos_token", kSentencePieceNames.eos), result);
  return result;
}

Pipeline load_t5(const fs::path& folder, const TokenizerConfig& config) {
  const fs::path path = folder / "spiece.model";
  SentencePieceFile file(path);
  const std::optional<Field> extra_ids = config.find("extra_ids");
  std::vector<std::string> sentinels;
  for (int number = extra_ids ? extra_ids->integer(kMaxT5Sentinels) : kT5Sentinels; number-- > 0;) {
    sentinels.push_back(fmt::format("<extra_id_{}>", number));
  }
  if (!file.is_unigram) refuse("{}: only a unigram model is supported", path.string());
  if (file.processor.GetPieceSize() > kMaxTokenId - kMaxT5Sentinels) refuse("{}: too many pieces", path.string());

  Unigram::Settings settings = {.unknown_id = file.processor.unk_id()};
  for (int id = 0; id < file.processor.GetPieceSize(); ++id) {
    settings.pieces.push_back({file.processor.IdToPiece(id), file.processor.GetScore(id)});
  }
  std::vector<AddedToken> added;
  for (const std::string& sentinel : sentinels) {
    settings.pieces.push_back({sentinel, 0});
    added.push_back({.content = sentinel, .special = true});
  }
  std::ranges::copy(config.added_tokens(kSentencePieceNames), std::back_inserter(added));

  const Document stages(kT5Stages, "T5");
  Pipeline result;
  result.model = std::make_unique<Unigram>(settings);
  if (file.character_map) result.normalizer = Normalizer(std::move(*file.character_map));
  result.added = AddedTokens(added, result.model->vocabulary(), result.normalizer);
  result.pre_tokenizer = PreTokenizer(stages.root()["pre_tokenizer"]);
  result.post_processor.suffix = ids_of(config.special("eos_token", kSentencePieceNames.eos), result);
  result.decoder = Decoder(stages.root()["decoder"]);
  return result;
}

Pipeline load_byte_level(const fs::path& folder, const TokenizerConfig& config, const SpecialNames& names) {
  const Document tokens = Document::read(folder / "vocab.json");
  const Document merges = Document::read_lines(folder / "merges.txt");
  const Document stage(
      fmt::format(R"({{"type": "ByteLevel", "add_prefix_space": {}}})", config.flag("add_prefix_space")), "ByteLevel");
  Pipeline result;
  result.model = std::make_unique<Bpe>(tokens.root(), merges.root());
  result.added = AddedTokens(config.added_tokens(names), result.model->vocabulary(), result.normalizer);
  result.pre_tokenizer = PreTokenizer(stage.root());
  result.decoder = Decoder(stage.root());
  return result;
}

Pipeline load_gpt2(const fs::path& folder, const TokenizerConfig& config) {
  Pipeline result = load_byte_level(folder, config, kGpt2Names);
  PostProcessor& frame = result.post_processor;
  if (config.flag("add_bos_token")) frame.prefix = ids_of(config.special("bos_token", kGpt2Names.bos), result);
  if (config.flag("add_eos_token")) frame.suffix = ids_of(config.special("eos_token", kGpt2Names.eos), result);
  return result;
}

Pipeline load_bart(const fs::path& folder, const TokenizerConfig& config) {
  Pipeline result = load_byte_level(folder, config, kBartNames);
  result.post_processor = {ids_of(config.special("cls_token", kBartNames.cls), result),
                           ids_of(config.special("sep_token", kBartNames.sep), result)};
  return result;
}

}  // namespace

std::optional<Pipeline> load_vocabulary_files(const fs::path& folder) {
  if (has_file(folder, "source.spm") || has_file(folder, "target.spm")) {
    return load_marian(folder, TokenizerConfig(folder));
  }
  const bool has_pieces = has_file(folder, "spiece.model");
  const bool has_merges = has_file(folder, "vocab.json") && has_file(folder, "merges.txt");
  if (!has_pieces && !has_merges) return std::nullopt;
  const TokenizerConfig config(folder);
  const std::string kind = kind_of(folder, config);
  if (has_pieces && is_one_of(kind, {"T5Tokenizer", "t5", ""})) return load_t5(folder, config);
  if (!has_merges) return std::nullopt;
  if (is_one_of(kind, {"BartTokenizer", "RobertaTokenizer", "bart"})) return load_bart(folder, config);
  if (is_one_of(kind, {"GPT2Tokenizer", "CodeGenTokenizer", "codegen", "gpt2", "gpt_bigcode", "gptj", "starcoder2"})) {
    return load_gpt2(folder, config);
  }
  return std::nullopt;
}

}  // namespace unspool::text
