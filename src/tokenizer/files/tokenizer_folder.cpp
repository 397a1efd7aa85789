#include "tokenizer/files/tokenizer_folder.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <string>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/has_file.h"
#include "base/mapped_file.h"
#include "tokenizer/files/tokenizer_class.h"
#include "tokenizer/files/tokenizer_config.h"
#include "tokenizer/models/bpe.h"
#include "tokenizer/models/marian_model.h"
#include "tokenizer/models/unigram.h"
#include "tokenizer/models/word_piece.h"

namespace unspool::text {
namespace {

namespace fs = std::filesystem;
using enum TokenizerClass;
using Release = std::array<long, 3>;

/// The release of transformers whose choices are made here.
constexpr Release kFollowedRelease = {5, 27, 1};
constexpr int kT5Sentinels = 100;
constexpr int kMaxT5Sentinels = 100'000;
constexpr TokenId kT5Unknown = 2;
constexpr TokenId kXlmRobertaUnknown = 3;

constexpr std::string_view kMendedMistralSteps =
    R"json([
  {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")json"
    R"([^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|)"
    R"([^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|)"
    R"(\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}])";

Release release_of(std::string_view text) {
  Release release{};
  for (long& number : release) {
    number = std::strtol(std::string(text).c_str(), nullptr, 10);
    text.remove_prefix(std::min(text.find('.'), text.size() - 1) + 1);
  }
  return release;
}

/// tokenizer.json, unless the config lists a file for a release of transformers, such as tokenizer.4.0.0.json.
std::string tokenizer_file_name(const TokenizerConfig& config) {
  constexpr std::string_view kStart = "tokenizer.";
  std::map<std::string_view, std::string_view> by_release;
  if (const std::optional<Field> files = config.find("fast_tokenizer_files")) {
    for (const Field file : files->elements()) {
      const std::string_view name = file.string();
      if (name.find('/') != std::string_view::npos) file.refuse("must be a file of the same folder");
      if (name.starts_with(kStart) && name.ends_with(".json") && name != "tokenizer.json") {
        by_release[name.substr(kStart.size())] = name;
      }
    }
  }
  std::string_view chosen = "tokenizer.json";
  for (const auto& [release, name] : by_release) {
    if (release_of(release) > kFollowedRelease) break;
    chosen = name;
  }
  return std::string(chosen);
}

SpecialNames default_names(TokenizerClass kind, std::optional<Field> file) {
  SpecialNames names = default_names_of(kind);
  // Padding is never applied, but it names the pad token of a class that has no word on that.
  const std::optional<Field> padding = file ? file->find("padding") : std::nullopt;
  const std::optional<Field> pad = padding && padding->is_object() ? padding->find("pad_token") : std::nullopt;
  if (pad && pad->is_string()) names.emplace(names.begin(), "pad_token", pad->string());
  return names;
}

/// sentence-transformers puts a step of its own before the tokenizer's.
bool lowers_sentences(const fs::path& folder) {
  constexpr std::string_view kName = "sentence_bert_config.json";
  return has_file(folder, kName) && Document::read(folder / kName).root().flag("do_lower_case", false);
}

bool suits_class(Field model, TokenizerClass kind) {
  if (kind == kT5 || kind == kXlmRoberta) return model["vocab"].is_array();
  if (kind == kBert || kind == kMpnet) return model["vocab"].is_object() && !model.find("merges");
  return kind != kMarian && model.find("merges");
}

/// Takes the steps of the class's constructor in transformers.
class PipelineBuilder {
 public:
  /// `file` is tokenizer.json.
  PipelineBuilder(fs::path folder, const TokenizerConfig& config, TokenizerClass kind, std::optional<Field> file)
      : folder_(std::move(folder)),
        config_(config),
        kind_(kind),
        file_(file),
        own_stages_(stages_of(kind, config), "the tokenizer's class"),
        specials_(config.special_tokens(default_names(kind, file))) {}

  Pipeline build() && {
    const Field stages = kind_ == kGeneric && file_ ? *file_ : own_stages_.root();
    result_.normalizer = Normalizer(stages.find("normalizer"));
    result_.decoder = Decoder(stages.find("decoder"));
    if (kind_ == kGeneric) {
      result_.model = WordModel::load(stages["model"]);
      added_ = AddedToken::load_all(stages.find("added_tokens"));
    } else if (kind_ == kMarian) {
      load_marian();
    } else if (kind_ == kT5) {
      load_t5();
    } else if (kind_ == kXlmRoberta && file_) {
      load_unigram(*file_, kXlmRobertaUnknown);
    } else if (kind_ == kBert || kind_ == kMpnet) {
      load_word_piece();
    } else {
      load_bpe();
    }
    if (lowers_sentences(folder_)) result_.normalizer.lower_first();
    add_tokens();
    load_pre_tokenizer(stages.find("pre_tokenizer"));
    load_post_processor();
    if (config_.find("eos_token")) result_.end_token = result_.added.id_of(specials_.text_of("eos_token"));
    for (const auto& [key, token] : specials_.named) {
      if (!token.content.empty()) result_.named_tokens.emplace_back(key, token.content);
    }
    if (config_.flag("split_special_tokens")) {
      result_.unmatched = kind_ == kMarian ? Pipeline::Unmatched::kAll : Pipeline::Unmatched::kSpecial;
    }
    if (kind_ == kCodeLlama) load_infilling();
    return std::move(result_);
  }

 private:
  void load_bpe() {
    const bool has_pieces = kind_ == kLlama || kind_ == kCodeLlama || kind_ == kGemma;
    const Bpe::Settings settings = {.unknown = has_pieces && kind_ != kLlama ? specials_.text_of("unk_token") : "",
                                    .fuse_unknown = has_pieces,
                                    .byte_fallback = has_pieces};
    if (file_) {
      const Field model = (*file_)["model"];
      result_.model = std::make_unique<Bpe>(model["vocab"], model["merges"], settings);
    } else {
      const Document tokens = Document::read(folder_ / "vocab.json");
      const Document merges = Document::read_lines(folder_ / "merges.txt");
      result_.model = std::make_unique<Bpe>(tokens.root(), merges.root(), settings);
    }
  }

  void load_word_piece() {
    const WordPiece::Settings settings{.unknown = specials_.text_of("unk_token")};
    if (file_) {
      result_.model = std::make_unique<WordPiece>((*file_)["model"]["vocab"], settings);
    } else {
      result_.model = std::make_unique<WordPiece>(Document::read_lines(folder_ / "vocab.txt").root(), settings);
    }
  }

  void load_marian() {
    if (const auto options = config_.find("sp_model_kwargs"); options && options->members().size() > 0) {
      options->refuse("is not supported");
    }
    const std::string_view unknown = specials_.text_of("unk_token");
    const Document tokens = Document::read(folder_ / "vocab.json");
    std::optional<Document> separate;
    if (config_.flag("separate_vocabs")) separate = Document::read(folder_ / "target_vocab.json");
    result_.model = std::make_unique<MarianModel>(folder_ / "source.spm", tokens.root(), unknown);
    auto target =
        std::make_unique<MarianModel>(folder_ / "target.spm", (separate ? *separate : tokens).root(), unknown);
    result_.decoder = Decoder::marian(target->has_byte_pieces());
    result_.target_model = std::move(target);
  }

  void load_t5() {
    const std::optional<Field> extra_ids = config_.find("extra_ids");
    const int count = extra_ids ? extra_ids->integer(kMaxT5Sentinels) : kT5Sentinels;
    for (int number = 0; number < count; ++number) sentinels_.push_back(fmt::format("<extra_id_{}>", number));
    const auto is_sentinel = [](const AddedToken& token) { return token.content.starts_with("<extra_id_"); };
    if (specials_.is_open && std::ranges::none_of(specials_.extra, is_sentinel)) {
      for (const std::string& sentinel : sentinels_) specials_.extra.push_back({.content = sentinel, .special = true});
    }
    if (!file_) return load_t5_pieces();
    load_unigram(*file_, kT5Unknown);
  }

  void load_unigram(Field file, TokenId unknown_id) {
    Unigram::Settings settings = Unigram::Settings::load(file["model"]);
    if (std::ssize(settings.pieces) > unknown_id) settings.unknown_id = unknown_id;
    settings.byte_fallback = false;
    result_.model = std::make_unique<Unigram>(settings);
    for (const Field step : steps_of(file.find("normalizer"), "normalizers")) {
      if (step["type"].string() != "Precompiled") continue;
      result_.normalizer = Normalizer(step);
      break;
    }
  }

  void load_t5_pieces() {
    const fs::path path = folder_ / "spiece.model";
    SentencePieceFile file(path);
    if (!file.is_unigram) refuse("{}: only a unigram model is supported", path.string());
    if (file.processor.GetPieceSize() > kMaxTokenId - kMaxT5Sentinels) refuse("{}: too many pieces", path.string());
    Unigram::Settings settings = {.unknown_id = file.processor.unk_id()};
    for (int id = 0; id < file.processor.GetPieceSize(); ++id) {
      settings.pieces.push_back({file.processor.IdToPiece(id), file.processor.GetScore(id)});
    }
    for (std::size_t number = sentinels_.size(); number-- > 0;) settings.pieces.push_back({sentinels_[number], 0});
    result_.model = std::make_unique<Unigram>(settings);
    if (file.character_map) result_.normalizer = Normalizer(std::move(*file.character_map));
  }

  void add_tokens() {
    const std::vector<AddedToken>& extra = specials_.extra;
    for (AddedToken token : config_.numbered_tokens(file_ ? file_->find("added_tokens") : std::nullopt)) {
      token.special = token.special || specials_.is_named(token.content) ||
                      (kind_ == kMarian && std::ranges::count(extra, token.content, &AddedToken::content) > 0);
      // Beside a tokenizer.json, published folders have ids that disagree, and transformers counts for itself.
      if (file_) token.stated.reset();
      added_.push_back(token);
    }
    std::unordered_set<std::string_view> listed;
    for (const AddedToken& token : added_) listed.insert(token.content);
    const auto add_special = [&](const AddedToken& token) {
      // Qwen2's class adds them all again, without their flags.
      if (kind_ == kQwen2) {
        added_.push_back({.content = token.content, .special = true});
      } else if (!listed.contains(token.content)) {
        added_.push_back(token);
      }
    };
    for (const auto& [key, token] : specials_.named) add_special(token);
    for (const AddedToken& token : extra) add_special(token);
    result_.added = AddedTokens(added_, result_.model->vocabulary(), result_.normalizer);
  }

  bool mends_mistral_pattern() const {
    constexpr std::size_t kLeastTokens = 100'000;
    const std::optional<Field> saved_by = config_.find_in_model("transformers_version");
    return config_.model_type() == "mistral" && result_.added.id_count() > kLeastTokens &&
           config_.flag("fix_mistral_regex") && (!saved_by || release_of(saved_by->string()) < Release{5});
  }

  void load_pre_tokenizer(std::optional<Field> stage) {
    std::vector<Field> steps = steps_of(stage, "pretokenizers");
    const Document mended(kMendedMistralSteps, "fix_mistral_regex");
    if (stage && !steps.empty() && mends_mistral_pattern()) {
      const auto [split, byte_level] = mended.root().pair("two steps");
      const std::string_view type = (*stage)["type"].string();
      if (type == "Sequence") {
        steps.front() = split;
      } else {
        steps = {split, type == "Metaspace" ? byte_level : *stage};
      }
    }
    result_.pre_tokenizer = PreTokenizer(steps);
  }

  /// The id of a special token, as a list that is empty where there is none.
  std::vector<TokenId> ids_of(std::string_view key) const {
    const std::optional<TokenId> id = result_.added.id_of(specials_.text_of(key));
    return id ? std::vector{*id} : std::vector<TokenId>();
  }

  void load_post_processor() {
    PostProcessor& frame = result_.post_processor;
    if (kind_ == kT5 || kind_ == kMarian) {
      frame.suffix = ids_of("eos_token");
    } else if (kind_ == kBert) {
      frame = PostProcessor::bert(ids_of("cls_token"), ids_of("sep_token"));
    } else if (kind_ == kRoberta || kind_ == kMpnet) {
      frame = PostProcessor::roberta(ids_of("cls_token"), ids_of("sep_token"));
    } else if (kind_ == kXlmRoberta) {
      frame = PostProcessor::roberta(ids_of("bos_token"), ids_of("eos_token"));
    } else if (kind_ == kCodeLlama) {
      frame.prefix = ids_of("bos_token");
    } else if (!file_) {
      if (config_.flag("add_bos_token")) frame.prefix = ids_of("bos_token");
      if (config_.flag("add_eos_token")) frame.suffix = ids_of("eos_token");
    } else if (kind_ != kGptNeoX) {
      frame = PostProcessor::load(file_->find("post_processor"), result_.added.id_count());
    }
    if (frame.pair && !gives_token_types()) frame.pair->types_second = false;
  }

  bool gives_token_types() const {
    const std::optional<Field> names = config_.find("model_input_names");
    if (!names || !names->is_array()) return kind_ == kBert;
    bool found = false;
    for (const Field name : names->elements()) found = found || (name.is_string() && name.string() == "token_type_ids");
    return found;
  }

  void load_infilling() {
    const auto id_of = [&](std::string_view key) { return result_.added.id_of(specials_.text_of(key)); };
    const std::optional<TokenId> prefix = id_of("prefix_token");
    const std::optional<TokenId> suffix = id_of("suffix_token");
    const std::optional<TokenId> middle = id_of("middle_token");
    if (!prefix || !suffix || !middle) return;
    result_.infilling = {std::string(specials_.text_of("fill_token")), id_of("fill_token"), *prefix, *suffix, *middle};
  }

  fs::path folder_;
  const TokenizerConfig& config_;
  TokenizerClass kind_;
  std::optional<Field> file_;
  Document own_stages_;
  SpecialTokens specials_;
  std::vector<std::string> sentinels_;
  std::vector<AddedToken> added_;
  Pipeline result_;
};

Pipeline load_with_file(const fs::path& folder, const TokenizerConfig& config, const fs::path& path) {
  const MappedFile text(path);
  TokenizerClass kind = choose_class(config, text.text());
  if (kind == kMarian && has_file(folder, "source.spm")) return PipelineBuilder(folder, config, kind, {}).build();
  // These classes read the scores in Python.
  const Document file(
      text.text(), path.string(),
      kind == kT5 || kind == kXlmRoberta ? Document::Rounding::kNearest : Document::Rounding::kAsTokenizers);
  // A class cannot be made of another kind of vocabulary.
  if (!suits_class(file.root()["model"], kind)) kind = kGeneric;
  return PipelineBuilder(folder, config, kind, file.root()).build();
}

}  // namespace

std::optional<Pipeline> load_tokenizer_folder(const fs::path& folder) {
  const TokenizerConfig config(folder);
  if (const std::string name = tokenizer_file_name(config); name != "tokenizer.json" || has_file(folder, name)) {
    return load_with_file(folder, config, folder / name);
  }
  TokenizerClass kind = choose_class(config, "");
  if (has_file(folder, "source.spm") || has_file(folder, "target.spm")) {
    kind = kMarian;
  } else if (has_file(folder, "spiece.model") &&
             (kind == kT5 || (config.model_type().empty() && !config.find("tokenizer_class")))) {
    kind = kT5;
  } else if (kind == kBert || kind == kMpnet) {
    if (!has_file(folder, "vocab.txt")) return std::nullopt;
  } else if (!has_file(folder, "vocab.json") || !has_file(folder, "merges.txt") ||
             std::ranges::count(std::array{kGpt2, kGptNeoX, kQwen2, kRoberta}, kind) == 0) {
    // Qwen3.5's class does not read those two files: transformers gives it an empty vocabulary.
    return std::nullopt;
  }
  return PipelineBuilder(folder, config, kind, {}).build();
}

}  // namespace unspool::text
