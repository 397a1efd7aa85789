#include "tokenizer/gguf/pre_tokenizers.h"

#include <fmt/core.h>

#include <algorithm>

namespace unspool::text {
namespace {

struct PreTokenizerRow {
  std::vector<std::string_view> names;
  NamedPreTokenizer rules;
};

constexpr std::string_view kContractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kLineEndsAndSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kOneDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kBloomWords = R"( ?[^(\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C)]+)";
constexpr const char* kDeepSeekScripts = R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)";
/// The script of that name.
constexpr std::string_view kHan =
    R"([\u2E80-\u2E99\u2E9B-\u2EF3\u2F00-\u2FD5\u3005\u3007\u3021-\u3029\u3038-\u303B\u3400-\u4DBF\u4E00-\u9FFF)"
    R"(\uF900-\uFA6D\uFA70-\uFAD9\x{16FE2}\x{16FE3}\x{16FF0}\x{16FF1}\x{20000}-\x{2A6DF}\x{2A700}-\x{2EE5D})"
    R"(\x{2F800}-\x{2FA1D}\x{30000}-\x{323AF}])";

/// The pattern of GPT-4, Llama 3 and Qwen, which differ in their numbers and letters.
std::string gpt4_words(std::string_view number, std::string_view letters = R"(\p{L})") {
  return fmt::format(R"({0}|[^\r\n\p{{L}}\p{{N}}]?[{1}]+|{2}| ?[^\s{1}\p{{N}}]+[\r\n]*|{3})", kContractions, letters,
                     number, kLineEndsAndSpaces);
}

struct CasedWords {
  std::string_view number;
  bool has_contractions = true;
  std::string_view after_signs = R"(\r\n/)";
  /// Characters that are no letters here.
  std::string_view excluded;
};

/// The pattern of GPT-4o and its relatives, in which a capital starts a word.
std::string cased_words(const CasedWords& kind) {
  const auto letter = [&](std::string_view cases) {
    const std::string set = fmt::format(R"([{}\p{{Lm}}\p{{Lo}}\p{{M}}])", cases);
    return kind.excluded.empty() ? set : fmt::format("(?:(?!{}){})", kind.excluded, set);
  };
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[{5}]*|{6})", R"([^\r\n\p{L}\p{N}]?)",
                     letter(R"(\p{Lu}\p{Lt})"), letter(R"(\p{Ll})"),
                     kind.has_contractions ? fmt::format("{}?", kContractions) : "", kind.number, kind.after_signs,
                     kLineEndsAndSpaces);
}

std::vector<std::string> deepseek_llm_patterns() {
  // The letters that have a case, less those that its long list lacks.
  constexpr const char* kWords =
      R"(\s?(?:(?![\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8A\u2D00-\u2D2D\uA790-\uA7FA\uAB30-\uAB68)"
      R"(\x{10570}-\x{105BC}\x{16E40}-\x{1DF2A}])[\p{Lu}\p{Ll}\p{Lt}])+)";
  return {R"([\r\n])", kWords,           R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)",
          R"(\s+$)",   kDeepSeekScripts, R"(\p{N}+)"};
}

std::vector<std::string> deepseek_v3_patterns() {
  return {kThreeDigits, R"([\u4E00-\u9FA5\u3040-\u30FF]+)",
          R"([!-/:-@\[-`\{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" +
              std::string(kLineEndsAndSpaces)};
}

std::vector<PreTokenizerRow> pre_tokenizer_rows() {
  const std::string llama3 = gpt4_words(kThreeDigits);
  const std::string gpt4o = cased_words({.number = kThreeDigits});
  const std::string kimi =
      fmt::format("{}+|{}", kHan, cased_words({.number = kThreeDigits, .after_signs = R"(\r\n)", .excluded = kHan}));
  const std::string seed_coder = fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+|{})",
                                             kContractions, kLineEndsAndSpaces);
  const std::string youtu_scripts =
      R"([\uAC00-\uD7A3\u3131-\u318E]+|[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-\u303F)"
      R"(\uFE30-\uFE4F]+|[\u3105-\u312F]+|[\u4E00-\u9FA5\u3040-\u30FF]+)";
  return {
      {{"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "jais", "trillion", "granite-docling"},
       {.patterns = {kGpt2Words}}},
      {{"olmo", "mpt"}, {.patterns = {kGpt2Words}, .nfc = true}},
      {{"starcoder", "refact", "smollm", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
       {.patterns = {kOneDigit, kGpt2Words}}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"},
       {.patterns = {llama3}, .ignores_merges = true, .adds_bos = true}},
      {{"glm4", "glm5"}, {.patterns = {llama3}, .ignores_merges = true}},
      {{"dbrx", "smaug-bpe", "chatglm-bpe"}, {.patterns = {llama3}}},
      {{"minicpm5"}, {.patterns = {kThreeDigits, gpt4_words(R"(\p{N}+)")}, .ignores_merges = true}},
      {{"qwen2", "deepseek-r1-qwen"}, {.patterns = {gpt4_words(kOneDigit)}, .nfc = true}},
      {{"stablelm2", "megrez", "kormo", "f2llmv2", "domyn-edge", "hunyuan", "solar-open", "grok-2"},
       {.patterns = {gpt4_words(kOneDigit)}}},
      {{"qwen35"}, {.patterns = {gpt4_words(kOneDigit, R"(\p{L}\p{M})")}, .nfc = true}},
      {{"seed-coder"}, {.patterns = {seed_coder}}},
      {{"tekken", "pixtral"},
       {.patterns = {cased_words({.number = kOneDigit, .has_contractions = false})},
        .ignores_merges = true,
        .adds_bos = true}},
      {{"gpt-4o", "llama4", "kanana2", "minimax-m2"}, {.patterns = {gpt4o}}},
      {{"kimi-k2"}, {.patterns = {kimi}}},
      {{"youtu"}, {.patterns = {youtu_scripts, cased_words({.number = kOneDigit})}, .ignores_merges = true}},
      {{"deepseek-llm"}, {.patterns = deepseek_llm_patterns()}},
      {{"deepseek-coder"}, {.patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekScripts, kOneDigit}}},
      {{"deepseek-v3", "joyai-llm", "hunyuan-dense"}, {.patterns = deepseek_v3_patterns()}},
      {{"falcon"}, {.patterns = {R"([\p{P}$+<=>^~|`]+)", kGpt2Words, "[0-9][0-9][0-9]"}}},
      {{"bloom", "poro-chat", "gpt3-finnish"}, {.patterns = {kBloomWords}}},
      {{"viking"}, {.patterns = {kBloomWords, kOneDigit}}},
      {{"gemma4", "sarvam-moe", "domyn-small"}, {.is_byte_level = false}},
  };
}

}  // namespace

const NamedPreTokenizer* find_pre_tokenizer(std::string_view name) {
  static const std::vector<PreTokenizerRow> rows = pre_tokenizer_rows();
  const auto row =
      std::ranges::find_if(rows, [&](const auto& each) { return std::ranges::count(each.names, name) > 0; });
  return row == rows.end() ? nullptr : &row->rules;
}

std::string_view pre_tokenizer_of(std::string_view architecture) {
  if (architecture == "gpt2") return "gpt-2";
  if (architecture == "gptneox") return "olmo";
  if (architecture == "starcoder" || architecture == "starcoder2") return "starcoder";
  return architecture == "qwen2" ? "qwen2" : "";
}

}  // namespace unspool::text
