#include "engine/load/gguf_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/has_file.h"
#include "base/printable.h"
#include "checkpoint/hub/gguf_names.h"
#include "checkpoint/weight_listing.h"
#include "tokenizer/gguf/gguf_vocabulary.h"
#include "tokenizer/vocabulary.h"

namespace unspool {
namespace {

using NamePair = std::pair<std::string_view, std::string_view>;

/// Our names for tokens, and the file's. Of two for one token, the later is from older files.
constexpr auto kGgufTokenKeys = std::to_array<NamePair>({
    {"bos_token", "bos"},
    {"eos_token", "eos"},
    {"unk_token", "unknown"},
    {"sep_token", "seperator"},
    {"pad_token", "padding"},
    {"mask_token", "mask"},
    {"eot_token", "eot"},
    {"eom_token", "eom"},
    {"fim_pre_token", "fim_pre"},
    {"fim_suf_token", "fim_suf"},
    {"fim_mid_token", "fim_mid"},
    {"fim_pad_token", "fim_pad"},
    {"fim_rep_token", "fim_rep"},
    {"fim_sep_token", "fim_sep"},
    {"fim_pre_token", "prefix"},
    {"fim_suf_token", "suffix"},
    {"fim_mid_token", "middle"},
});

/// A file has room for only three of a model's end tokens, and converters mostly write one.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>", "<|im_end|>", "<|eot_id|>",
     "<|eom_id|>", "<|eot|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>",
     "<EOT>", "▁<EOT>", "[EOT]"});

/// The keys of generation_config.json, and what follows "general.sampling." for each.
constexpr auto kGgufSamplingKeys =
    std::to_array<NamePair>({{"temperature", "temp"}, {"top_k", "top_k"}, {"top_p", "top_p"}, {"min_p", "min_p"}});

/// Converters write -1, or an id past the end, for a token that a model lacks.
std::optional<TokenId> gguf_token_id(const GgufFile& file, std::string_view name) {
  const std::size_t count = file.length("tokenizer.ggml.tokens");
  const std::optional<std::int64_t> id = file.integer(fmt::format("tokenizer.ggml.{}_token_id", name));
  if (!id || *id < 0 || *id > text::kMaxTokenId || (count > 0 && std::cmp_greater_equal(*id, count))) return {};
  return static_cast<TokenId>(*id);
}

void check_vocabulary_lengths(const GgufFile& file) {
  const std::size_t count = file.length("tokenizer.ggml.tokens");
  if (count > text::kMaxTokenId)
    file.reject("tokenizer.ggml.tokens", fmt::format("the limit is {}", text::kMaxTokenId));
  for (const std::string_view key : {"tokenizer.ggml.scores", "tokenizer.ggml.token_type"}) {
    if (file.has(key) && file.length(key) < count) file.reject(key, fmt::format("there are {} tokens", count));
  }
}

std::vector<TokenId> gguf_end_tokens(const GgufFile& file, const std::optional<text::Tokenizer>& tokenizer) {
  std::vector<TokenId> ends;
  const auto add = [&](std::optional<TokenId> id) {
    if (id && std::ranges::count(ends, *id) == 0) ends.push_back(*id);
  };
  if (tokenizer) add(tokenizer->end_token());
  for (const std::string_view name : {"eos", "eot", "eom"}) add(gguf_token_id(file, name));
  if (!tokenizer) return ends;
  // In Qwen's and Gemma's vocabularies "</s>" is a tag of HTML.
  const auto find_special = [&](std::string_view name) {
    const std::optional<TokenId> id = tokenizer->find_marker(name);
    return id && tokenizer->is_special(*id) ? id : std::nullopt;
  };
  for (const std::string_view name : kEndSpellings) add(find_special(name));
  // In gpt-oss it ends the reasoning, and the answer is still to come.
  const std::optional<TokenId> end = find_special("<|end|>");
  if (end && (find_special("<|call|>") || find_special("<|calls|>"))) std::erase(ends, *end);
  return ends;
}

/// The number as generation_config.json spelled it before it became an f32.
Json gguf_setting(const GgufFile& file, std::string_view name) {
  const std::string key = fmt::format("general.sampling.{}", name);
  const std::optional<double> value = file.number(key);
  if (!value) return nullptr;
  if (!(std::abs(*value) < 1e9)) file.reject(key, "it is out of range");
  if (*value == std::floor(*value)) return static_cast<std::int64_t>(*value);
  return parse_json(fmt::to_string(static_cast<float>(*value)), key);
}

}  // namespace

bool is_gguf_file(const std::filesystem::path& path) {
  if (!is_gguf_path(path)) return false;
  std::string start(4, '\0');
  return hub::has_gguf_extension(path.native()) || (std::ifstream(path).read(start.data(), 4) && start == "GGUF");
}

std::vector<std::string> gguf_models_in(const std::filesystem::path& folder) {
  const auto is_there = [&](const WeightListing& listing) { return has_file(folder, listing.file); };
  if (std::ranges::any_of(kWeightListings, is_there)) return {};
  std::vector<std::string> names;
  std::error_code ignored;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (!entry.is_directory(ignored)) names.push_back(entry.path().filename());
  }
  return hub::gguf_models_among(names);
}

std::filesystem::path find_gguf_in(const std::filesystem::path& path) {
  const std::vector<std::string> models = gguf_models_in(path);
  if (models.size() > 1) {
    refuse_param("model", "{} holds {} GGUF models, so name one, such as {}", path.string(), models.size(),
                 (path / printable(hub::choose_gguf(models, "").value_or(""))).string());
  }
  return models.empty() ? path : path / models.front();
}

std::optional<text::Tokenizer> read_gguf_tokenizer(const GgufFile& file) {
  std::string_view model = file.text("tokenizer.ggml.model").value_or("none");
  if (model == "none" || model == "no_vocab") return std::nullopt;
  // Ollama's files of Gemma 4 call it SentencePiece, but their scores are only ids.
  if (model == "llama" && file.text("tokenizer.ggml.pre") == "gemma4") model = "gemma4";
  check_vocabulary_lengths(file);
  text::GgufVocabulary vocabulary{.origin = file.origin(),
                                  .architecture = file.text("general.architecture").value_or(""),
                                  .model = model,
                                  .pre = file.text("tokenizer.ggml.pre").value_or(""),
                                  .tokens = file.texts("tokenizer.ggml.tokens"),
                                  .merges = file.texts("tokenizer.ggml.merges"),
                                  .scores = file.numbers("tokenizer.ggml.scores"),
                                  .types = file.integers("tokenizer.ggml.token_type"),
                                  .add_bos = file.flag("tokenizer.ggml.add_bos_token"),
                                  .add_eos = file.flag("tokenizer.ggml.add_eos_token"),
                                  .add_space_prefix = file.flag("tokenizer.ggml.add_space_prefix"),
                                  .nfc = file.flag("tokenizer.ggml.normalizer.nfc"),
                                  .prepend_scheme = file.text("tokenizer.ggml.metaspace.prepend_scheme").value_or("")};
  for (const NamePair& names : kGgufTokenKeys) {
    const std::optional<TokenId> id = gguf_token_id(file, names.second);
    const auto is_same = [&](const auto& named) { return named.first == names.first; };
    if (id && std::ranges::none_of(vocabulary.named, is_same)) vocabulary.named.emplace_back(names.first, *id);
  }
  return text::Tokenizer::from_gguf(vocabulary);
}

text::TemplateSources read_gguf_templates(const GgufFile& file) try {
  const auto read = [&](std::string_view key) {
    const std::string_view source = file.text(key).value_or("");
    if (text::valid_prefix_size(source) < source.size()) file.reject(key, "it must be text in UTF-8");
    // llama.cpp also takes the name of a format that it has built in.
    if (!source.empty() && source.find('{') == std::string_view::npos) file.reject(key, "it must be a Jinja template");
    return std::string(source);
  };
  return {.usual = read("tokenizer.chat_template"), .tool_use = read("tokenizer.chat_template.tool_use")};
} catch (const InputError& error) {
  return {.problem = error.what()};
}

ModelDefaults read_gguf_defaults(const GgufFile& file, const std::optional<text::Tokenizer>& tokenizer) {
  Json settings = {{"repetition_penalty", gguf_setting(file, "penalty_repeat")},
                   {"suppress_tokens", file.integers("tokenizer.ggml.suppress_tokens")}};
  for (const auto& [ours, theirs] : kGgufSamplingKeys) {
    Json value = gguf_setting(file, theirs);
    if (value.is_null()) continue;
    settings[std::string(ours)] = std::move(value);
    // The converter drops do_sample, which nearly all who set these have.
    settings["do_sample"] = true;
  }
  ModelDefaults defaults = read_model_defaults(settings, file.origin(), Json::object());
  defaults.begin_token = gguf_token_id(file, "bos");
  defaults.end_tokens = gguf_end_tokens(file, tokenizer);
  return defaults;
}

}  // namespace unspool
