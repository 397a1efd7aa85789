#include "tokenizer/files/tokenizer_class.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

namespace unspool::text {
namespace {

struct NamedClass {
  std::string_view name;
  TokenizerClass kind;
};

constexpr auto kClassesByName = std::to_array<NamedClass>({
    {"BartTokenizer", TokenizerClass::kRoberta},
    {"BertTokenizer", TokenizerClass::kBert},
    {"CodeGenTokenizer", TokenizerClass::kGpt2},
    {"CodeLlamaTokenizer", TokenizerClass::kCodeLlama},
    {"GPT2Tokenizer", TokenizerClass::kGpt2},
    {"GPTNeoXTokenizer", TokenizerClass::kGptNeoX},
    {"GemmaTokenizer", TokenizerClass::kGemma},
    {"LlamaTokenizer", TokenizerClass::kLlama},
    {"MPNetTokenizer", TokenizerClass::kMpnet},
    {"MarianTokenizer", TokenizerClass::kMarian},
    {"Qwen2Tokenizer", TokenizerClass::kQwen2},
    {"Qwen3_5Tokenizer", TokenizerClass::kQwen35},
    {"RobertaTokenizer", TokenizerClass::kRoberta},
    {"T5Tokenizer", TokenizerClass::kT5},
    {"XLMRobertaTokenizer", TokenizerClass::kXlmRoberta},
});

/// The class that transformers registers for a type of model. It has none for llama, gemma4, gpt_oss and deepseek_v3.
struct Registration {
  std::string_view model_type;
  TokenizerClass kind;
  /// Published folders of this type name a wrong class, so what they name is passed over.
  bool overrules = false;
};

constexpr auto kRegistrations = std::to_array<Registration>({
    {"bart", TokenizerClass::kRoberta},
    {"bert", TokenizerClass::kBert},
    {"codegen", TokenizerClass::kGpt2},
    {"gemma", TokenizerClass::kGemma},
    {"gemma2", TokenizerClass::kGemma},
    {"gemma3", TokenizerClass::kGemma},
    {"gemma3_text", TokenizerClass::kGemma},
    {"glm4_moe_lite", TokenizerClass::kGeneric},
    {"gpt2", TokenizerClass::kGpt2},
    {"gpt_bigcode", TokenizerClass::kGeneric},
    {"gpt_neox", TokenizerClass::kGptNeoX},
    {"gptj", TokenizerClass::kGpt2},
    {"granite", TokenizerClass::kGeneric},
    {"granitemoe", TokenizerClass::kGeneric},
    {"marian", TokenizerClass::kMarian},
    {"mistral", TokenizerClass::kGeneric},
    {"mixtral", TokenizerClass::kGeneric},
    {"mpnet", TokenizerClass::kMpnet},
    {"phi3", TokenizerClass::kGeneric, true},
    {"qwen2", TokenizerClass::kQwen2, true},
    {"qwen3", TokenizerClass::kQwen2},
    {"qwen3_5", TokenizerClass::kQwen35, true},
    {"qwen3_5_moe", TokenizerClass::kQwen35, true},
    {"qwen3_5_moe_text", TokenizerClass::kQwen35, true},
    {"qwen3_5_text", TokenizerClass::kQwen35},
    {"qwen3_moe", TokenizerClass::kQwen2},
    {"qwen3_next", TokenizerClass::kQwen2},
    {"roberta", TokenizerClass::kRoberta},
    {"starcoder2", TokenizerClass::kGpt2},
    {"t5", TokenizerClass::kT5},
    {"xlm-roberta", TokenizerClass::kXlmRoberta},
});

std::optional<TokenizerClass> declared_class(const TokenizerConfig& config) {
  std::optional<Field> field = config.find("tokenizer_class");
  if (!field) field = config.find_in_model("tokenizer_class");
  if (!field) return std::nullopt;
  std::string_view name = field->string();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const auto* const found = std::ranges::find(kClassesByName, name, &NamedClass::name);
  return found == kClassesByName.end() ? TokenizerClass::kGeneric : found->kind;
}

bool names_own_tokenizer(const TokenizerConfig& config) {
  const std::optional<Field> map = config.find("auto_map");
  return map && (map->is_array() || map->find("AutoTokenizer"));
}

std::string byte_level_stages(bool nfc, std::string_view pattern, const TokenizerConfig& config) {
  const std::string split =
      fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "Isolated"}},)", pattern);
  return fmt::format(R"({{"normalizer": {}, "decoder": {{"type": "ByteLevel"}},
      "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
        {} {{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": {}}}]}}}})",
                     nfc ? R"({"type": "NFC"})" : "null", pattern.empty() ? "" : split, config.flag("add_prefix_space"),
                     pattern.empty());
}

/// `letters` are the members of the class that words are made of.
std::string qwen_pattern(std::string_view letters) {
  return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{{L}}\\p{{N}}]?[{0}]+|\\p{{N}})"
                     R"(| ?[^\\s{0}\\p{{N}}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)",
                     letters);
}

std::string piece_stages(std::string_view scheme, bool strips) {
  return fmt::format(R"({{
      "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}},
      "decoder": {{"type": "Sequence", "decoders": [
        {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, {{"type": "ByteFallback"}},
        {{"type": "Fuse"}}, {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})",
                     scheme, strips ? 1 : 0);
}

// The class also splits at spaces, of which its normaliser leaves none.
constexpr std::string_view kGemmaStages = R"({
  "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                                               {"type": "ByteFallback"}, {"type": "Fuse"}]}})";

std::string unigram_stages(std::string_view scheme) {
  const std::string marks =
      fmt::format(R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}"}})", scheme);
  return fmt::format(R"({{"decoder": {0},
      "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{{"type": "WhitespaceSplit"}}, {0}]}}}})",
                     marks);
}

std::string word_piece_stages(const TokenizerConfig& config) {
  const bool lowers = config.flag("do_lower_case", true);
  return fmt::format(R"({{
      "normalizer": {{"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": {}, "strip_accents": {},
                      "lowercase": {}}},
      "pre_tokenizer": {{"type": "BertPreTokenizer"}},
      "decoder": {{"type": "WordPiece", "prefix": "##", "cleanup": true}}}})",
                     config.flag("tokenize_chinese_chars", true), config.flag("strip_accents", lowers), lowers);
}

}  // namespace

TokenizerClass choose_class(const TokenizerConfig& config, std::string_view file) {
  using enum TokenizerClass;
  const std::optional<TokenizerClass> declared = declared_class(config);
  const auto* const registered = std::ranges::find(kRegistrations, config.model_type(), &Registration::model_type);
  const bool is_registered = registered != kRegistrations.end();
  // A bare vocabulary cannot be run as it is.
  if (file.empty() && is_registered && registered->kind == kGeneric) {
    return declared.value_or(registered->model_type == "gpt_bigcode" ? kGpt2 : kGeneric);
  }
  if (!declared) return is_registered ? registered->kind : kGeneric;
  if (names_own_tokenizer(config)) return *declared;
  if (is_registered && (registered->overrules || registered->kind == kGeneric)) return registered->kind;
  // DeepSeek's folders, among others, name Llama's class for a vocabulary that it cannot spell.
  if (*declared == kLlama && file.find(R"("ByteLevel")") != std::string_view::npos) return kGeneric;
  return *declared;
}

std::string stages_of(TokenizerClass kind, const TokenizerConfig& config) {
  using enum TokenizerClass;
  switch (kind) {
    case kGpt2:
    case kRoberta: return byte_level_stages(false, "", config);
    case kGptNeoX: return byte_level_stages(true, "", config);
    case kQwen2: return byte_level_stages(true, qwen_pattern(R"(\\p{L})"), config);
    case kQwen35: return byte_level_stages(true, qwen_pattern(R"(\\p{L}\\p{M})"), config);
    case kLlama:
      if (!config.flag("add_prefix_space", true)) return piece_stages("never", false);
      return piece_stages(config.flag("legacy") ? "always" : "first", true);
    case kCodeLlama: return piece_stages(config.flag("add_prefix_space", true) ? "first" : "never", true);
    case kGemma: return std::string(kGemmaStages);
    case kT5: return unigram_stages("always");
    case kXlmRoberta: return unigram_stages(config.flag("add_prefix_space", true) ? "always" : "never");
    case kBert:
    case kMpnet: return word_piece_stages(config);
    default: return "{}";
  }
}

SpecialNames default_names_of(TokenizerClass kind) {
  using enum TokenizerClass;
  constexpr std::string_view kEnd = "<|endoftext|>";
  switch (kind) {
    case kGpt2: return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", ""}};
    case kGptNeoX: return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", "<|padding|>"}};
    case kQwen2:
    case kQwen35: return {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}};
    case kBert:
      return {{"unk_token", "[UNK]"},
              {"sep_token", "[SEP]"},
              {"pad_token", "[PAD]"},
              {"cls_token", "[CLS]"},
              {"mask_token", "[MASK]"}};
    case kMpnet:
    case kRoberta:
    case kXlmRoberta:
      return {{"bos_token", "<s>"},    {"eos_token", "</s>"},  {"unk_token", kind == kMpnet ? "[UNK]" : "<unk>"},
              {"sep_token", "</s>"},   {"pad_token", "<pad>"}, {"cls_token", "<s>"},
              {"mask_token", "<mask>"}};
    case kLlama: return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case kCodeLlama:
      return {{"bos_token", "<s>"},       {"eos_token", "</s>"},      {"unk_token", "<unk>"},
              {"prefix_token", "▁<PRE>"}, {"middle_token", "▁<MID>"}, {"suffix_token", "▁<SUF>"},
              {"eot_token", "▁<EOT>"},    {"fill_token", "<FILL_ME>"}};
    case kGemma:
      return {{"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case kMarian:
    case kT5: return {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
    default: return {};
  }
}

}  // namespace unspool::text
