#include "tokenizer/gguf/gguf_pipeline.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "tokenizer/gguf/pre_tokenizers.h"
#include "tokenizer/models/bpe.h"

namespace unspool::text {
namespace {

enum class GgufToken : std::uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// Gemma's tokens, the most, take 2 MB.
constexpr std::size_t kMaxGgufTextBytes = std::size_t{32} << 20;

constexpr std::string_view kMarkSpaces = R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})";

bool has_ascii_letter(std::string_view text) {
  return std::ranges::any_of(text, [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); });
}

/// Converters have left such markers as ordinary or user-defined tokens, by mistake or for llama.cpp's parsers.
bool is_spelled_as_control(std::string_view text, GgufToken type) {
  if (!text.starts_with('<') || !text.ends_with('>') || !has_ascii_letter(text)) return false;
  if (text == "<start_of_turn>" || text == "<end_of_turn>") return true;
  const bool opens = text.starts_with("<|") || text.starts_with("<｜");
  const bool closes = text.ends_with("|>") || text.ends_with("｜>");
  return type == GgufToken::kUserDefined ? opens || closes : opens && closes;
}

std::string json_split_step(std::string_view pattern) {
  // The models' own files have this stage there, which knows newer digits.
  if (pattern == R"(\p{N})") return R"({"type": "Digits", "individual_digits": true},)";
  std::string escaped;
  for (const char c : pattern) escaped.append(c == '\\' || c == '"' ? "\\" : "").push_back(c);
  return fmt::format(R"({{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}},)", escaped);
}

class GgufPipelineBuilder {
 public:
  explicit GgufPipelineBuilder(const GgufVocabulary& file) : file_(file) {}

  Pipeline build() && {
    const NamedPreTokenizer rules = choose_rules();
    const Document stages(rules.is_byte_level ? byte_level_json(rules) : pieces_json(), file_.origin);
    result_.normalizer = Normalizer(stages.root().find("normalizer"));
    result_.pre_tokenizer = PreTokenizer(steps_of(stages.root().find("pre_tokenizer"), "pretokenizers"));
    result_.decoder = Decoder(stages.root().find("decoder"));
    read_types();
    load_model(rules);
    add_tokens();
    frame_texts(rules);
    return std::move(result_);
  }

 private:
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const {
    refuse("{}: tokenizer.ggml.{} {}", file_.origin, key, reason);
  }

  bool is_sentencepiece() const { return file_.model == "llama"; }

  NamedPreTokenizer choose_rules() const {
    if (is_sentencepiece()) return {.adds_bos = true, .is_byte_level = false};
    if (file_.model == "gemma4") return {.is_byte_level = false};
    if (file_.model != "gpt2") {
      reject("model", fmt::format("is \"{}\", but only gpt2, llama and gemma4 are supported", printable(file_.model)));
    }
    const bool is_named = !file_.pre.empty() && file_.pre != "default";
    const NamedPreTokenizer* rules = find_pre_tokenizer(is_named ? file_.pre : pre_tokenizer_of(file_.architecture));
    if (rules != nullptr) return *rules;
    if (is_named) reject("pre", fmt::format("is \"{}\", a pre-tokenizer that is not supported", printable(file_.pre)));
    reject("pre", "names no pre-tokenizer, so the file does not say how to cut text: get a newer conversion");
  }

  std::string byte_level_json(const NamedPreTokenizer& rules) const {
    std::string splits;
    for (const std::string& pattern : rules.patterns) splits += json_split_step(pattern);
    return fmt::format(R"({{"normalizer": {}, "decoder": {{"type": "ByteLevel"}},
        "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
          {} {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}}}})",
                       file_.nfc.value_or(rules.nfc) ? R"({"type": "NFC"})" : "null", splits);
  }

  /// Without a scheme, each stretch of text gets a space, even one that has its own, as from SentencePiece.
  std::string pieces_json() const {
    std::string_view scheme = file_.prepend_scheme;
    if (!scheme.empty() && scheme != "always" && scheme != "first" && scheme != "never") {
      reject("metaspace.prepend_scheme", "must be always, first or never");
    }
    // Gemma has no such space, and Ollama's files do not say so.
    const bool adds_space = file_.add_space_prefix.value_or(file_.architecture != "gemma3");
    if (is_sentencepiece() ? !adds_space : scheme.empty()) scheme = "never";
    std::string normalizers = file_.nfc.value_or(false) ? R"({"type": "NFC"},)" : "";
    std::string metaspace = "null";
    if (scheme.empty()) {
      normalizers += R"({"type": "Prepend", "prepend": "▁"},)";
    } else if (scheme != "never") {
      metaspace =
          fmt::format(R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}})", scheme);
    }
    return fmt::format(R"({{"normalizer": {{"type": "Sequence", "normalizers": [{} {}]}}, "pre_tokenizer": {},
        "decoder": {{"type": "Sequence", "decoders": [
          {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, {{"type": "ByteFallback"}},
          {{"type": "Fuse"}}, {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})",
                       normalizers, kMarkSpaces, metaspace, scheme == "never" ? 0 : 1);
  }

  void read_types() {
    std::size_t bytes = 0;
    for (std::size_t id = 0; id < file_.tokens.size(); ++id) {
      const std::string_view text = file_.tokens[id];
      bytes += text.size();
      if (bytes > kMaxGgufTextBytes) reject("tokens", fmt::format("has more than {} bytes", kMaxGgufTextBytes));
      if (valid_prefix_size(text) < text.size()) reject("tokens", fmt::format("is not UTF-8 at token {}", id));
      const std::int64_t type = file_.types.empty() ? 1 : file_.types[id];
      if (type < 1 || type > 6) reject("token_type", fmt::format("is {} at token {}, but must be 1 to 6", type, id));
      // What pads a vocabulary to its table's size has had three types.
      const bool is_padding =
          text.empty() || (type != 1 && text.starts_with("[PAD") && text == fmt::format("[PAD{}]", id));
      types_.push_back(is_padding ? GgufToken::kUnused : static_cast<GgufToken>(type));
    }
    while (!types_.empty() && types_.back() == GgufToken::kUnused) types_.pop_back();
    if (types_.empty()) reject("tokens", "has no tokens");
  }

  void load_model(const NamedPreTokenizer& rules) {
    Vocabulary vocabulary(types_.size());
    for (std::size_t id = 0; id < types_.size(); ++id) {
      if (types_[id] == GgufToken::kUnused) {
        vocabulary.skip();
      } else {
        vocabulary.append(file_.tokens[id]);
      }
    }
    Merges merges = is_sentencepiece() ? merges_by_score(vocabulary) : listed_merges(vocabulary);
    const std::optional<TokenId> unknown = id_of("unk_token");
    const bool has_pieces = !rules.is_byte_level;
    const Bpe::Settings settings = {.unknown = has_pieces && unknown ? file_.tokens[*unknown] : "",
                                    .fuse_unknown = has_pieces,
                                    .byte_fallback = has_pieces,
                                    .ignore_merges = rules.ignores_merges};
    result_.model = std::make_unique<Bpe>(std::move(vocabulary), std::move(merges), settings);
  }

  Merges listed_merges(const Vocabulary& vocabulary) const {
    if (file_.merges.empty()) reject("merges", "is missing");
    try {
      return {file_.merges, vocabulary};
    } catch (const InputError& error) {
      reject("merges", error.what());
    }
  }

  Merges merges_by_score(const Vocabulary& vocabulary) const {
    if (file_.scores.empty()) reject("scores", "is missing");
    std::vector<float> scores = file_.scores;
    for (std::size_t id = 0; id < types_.size(); ++id) {
      const bool is_text = types_[id] == GgufToken::kNormal || types_[id] == GgufToken::kUserDefined;
      if (!is_text) scores[id] = std::numeric_limits<float>::quiet_NaN();
    }
    try {
      return Merges::by_score(scores, vocabulary);
    } catch (const InputError& error) {
      reject("tokens", error.what());
    }
  }

  /// Nothing where the file names no token so, or one without a text.
  std::optional<TokenId> id_of(std::string_view name) const {
    std::optional<TokenId> id;
    if (is_sentencepiece()) {
      if (name == "unk_token") id = 0;
      if (name == "bos_token") id = 1;
      if (name == "eos_token") id = 2;
    }
    for (const auto& [key, named] : file_.named) {
      if (key == name) id = named;
    }
    return id && *id < std::ssize(types_) && types_[*id] != GgufToken::kUnused ? id : std::nullopt;
  }

  void add_tokens() {
    std::vector<std::string_view> names = {"bos_token", "eos_token", "unk_token"};
    for (const auto& [name, id] : file_.named) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    for (const std::string_view name : names) {
      const std::optional<TokenId> id = id_of(name);
      if (!id) continue;
      const std::string_view text = file_.tokens[*id];
      result_.named_tokens.emplace_back(name, text);
      // Some files pad with an ordinary token, such as "!".
      if (text.find_first_of("<[") != std::string_view::npos && has_ascii_letter(text)) {
        types_[*id] = GgufToken::kControl;
      }
    }

    // The file does not say that Phi-3's markers swallow the white space after them.
    const bool is_phi3 = is_sentencepiece() && file_.architecture == "phi3";
    std::vector<AddedToken> added;
    for (std::size_t id = 0; id < types_.size(); ++id) {
      const std::string_view text = file_.tokens[id];
      const GgufToken type = types_[id];
      if (type == GgufToken::kUnused || type == GgufToken::kByte) continue;
      const bool special =
          type == GgufToken::kControl || type == GgufToken::kUnknown || is_spelled_as_control(text, type);
      if (!special && type != GgufToken::kUserDefined) continue;
      const bool strips = is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
      added.push_back({.content = text, .rule = {.rstrip = strips}, .special = special, .normalized = false});
    }
    result_.added = AddedTokens(added, result_.model->vocabulary(), result_.normalizer);
  }

  void frame_texts(const NamedPreTokenizer& rules) {
    const std::optional<TokenId> begin = id_of("bos_token");
    result_.end_token = id_of("eos_token");
    // Gemma repeats itself without it, and the first files of Gemma 4 do not ask for it.
    const bool adds_begin = file_.model == "gemma4" || file_.add_bos.value_or(rules.adds_bos);
    if (adds_begin && begin) result_.post_processor.prefix = {*begin};
    if (file_.add_eos.value_or(false) && result_.end_token) result_.post_processor.suffix = {*result_.end_token};
  }

  const GgufVocabulary& file_;
  /// Without the unused tokens at the end.
  std::vector<GgufToken> types_;
  Pipeline result_;
};

}  // namespace

Pipeline load_gguf_pipeline(const GgufVocabulary& file) { return GgufPipelineBuilder(file).build(); }

}  // namespace unspool::text
