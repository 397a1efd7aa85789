#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "unspool/chat.h"
#include "unspool/token.h"

namespace unspool {

/// UTF-8 text, or token ids, which are fed as they are.
using Prompt = std::variant<std::string, std::vector<TokenId>>;

/// Text, which is banned with and without a space before it, or a sequence of token ids.
using BadWord = std::variant<std::string, std::vector<TokenId>>;

/// When a beam search with num_beams finished sequences ends: transformers' false, true and "never".
enum class EarlyStopping {
  kHeuristic,  ///< Once no running beam, at its present length, beats the worst of them.
  kAtOnce,
  kNever,  ///< Once no running beam could beat the worst of them at any length.
};

/// Text from another file, which helps to complete the current one.
struct ContextFile {
  /// May be empty.
  std::string name;
  std::string text;

  bool operator==(const ContextFile&) const = default;
};

/// What to generate. An unset field takes its value from the model's generation_config.json, and is otherwise neutral.
struct Request {
  /// For an encoder-decoder model, the source.
  Prompt prompt;
  /// Counts generated tokens only, and may be 0. Where the model does not say, it is 128, but a reply to `messages` and
  /// an encoder-decoder model may fill the context.
  std::optional<int> max_tokens;
  bool ignore_eos = false;
  /// 0 never samples, whatever else is set. A positive value asks for sampling, and so does a top_k, top_p or
  /// min_p that can drop a token.
  std::optional<double> temperature;
  /// 0 is off.
  std::optional<int> top_k;
  std::optional<double> top_p;
  /// Random if unset. Result::seed reports it.
  std::optional<std::uint64_t> seed;
  /// Generation ends where the text first holds one of these, which is left out. One that spells the whole name of a
  /// special token matches that token, even where the text does not show it.
  std::optional<std::vector<std::string>> stop;
  /// Asks for log-probabilities, with this many alternatives at each position, up to 20.
  std::optional<int> logprobs;
  /// Scores the prompt too.
  bool echo = false;
  /// How many choices to return: samples, or the best beams.
  std::optional<int> n;
  /// Settings of the model to run without, such as "typical_p" or "forced_eos_token_id". A name that is accepted here
  /// stays so.
  std::set<std::string> switched_off;

  /// No end token comes before this many generated tokens.
  std::optional<int> min_tokens;
  /// Drops tokens that are less than this times as likely as the likeliest. 0 is off.
  std::optional<double> min_p;
  /// After each token top_p becomes max(top_p * top_p_decay, top_p_min), and the token top_p_reset_id restores it.
  std::optional<double> top_p_decay;
  std::optional<double> top_p_min;
  std::optional<TokenId> top_p_reset_id;
  /// As in transformers. These two see the prompt, but never a source.
  std::optional<double> repetition_penalty;
  std::optional<int> no_repeat_ngram_size;
  /// As in OpenAI's API: from -2 to 2, for generated tokens only.
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  /// From -100 to 100, added to a token's logit.
  std::optional<std::map<TokenId, double>> logit_bias;
  /// Replaces the model's list.
  std::optional<std::vector<BadWord>> bad_words;
  /// Up to 64. More than 1 asks for beam search, which excludes sampling.
  std::optional<int> num_beams;
  /// A finished beam's score is divided by its count of generated tokens to this power.
  std::optional<double> length_penalty;
  std::optional<EarlyStopping> early_stopping;
  /// A beam's k-th best continuation ranks as if its score were k times this lower.
  std::optional<double> diversity_rate;
  /// Cuts a prompt that is too long, instead of refusing it: the start of a decoder's prompt, or the end of a source.
  /// With a suffix, files or max_prompt_tokens it trims around the cursor in coarse steps, so that the start of the
  /// prompt holds still while someone types.
  bool truncate = false;

  /// The text after the cursor, which stands at the end of `prompt`. Even an empty one asks to fill in the middle. The
  /// text of a special token is then plain text: here, in `prompt` and in `files`.
  std::optional<std::string> suffix;
  /// They go before the prompt, and the least important comes first.
  std::vector<ContextFile> files;
  /// The current file's, which the model sees after `files`.
  std::string filename;
  /// Where the prompt ends inside what would be one token, the model writes that token again. The text of the result
  /// starts at the cursor all the same.
  std::optional<bool> token_healing;
  /// A longer prompt is refused or, with `truncate`, trimmed. It counts the suffix, the files and all markers.
  std::optional<int> max_prompt_tokens;
  /// With max_tokens 0, computes the prompt for the prefix cache. An empty prompt then succeeds.
  bool fill_cache = false;
  /// Under `truncate`, the most that is kept of a suffix, which is computed again whenever the prompt changes.
  std::optional<int> max_suffix_tokens;

  /// Further end tokens, which count even under `ignore_eos`.
  std::optional<std::vector<TokenId>> stop_token_ids;
  /// Bans all other tokens, end tokens too. Not empty.
  std::optional<std::vector<TokenId>> allowed_token_ids;
  /// False writes the names of special tokens into the text, except for an end token's.
  std::optional<bool> skip_special_tokens;
  /// Requests share cached prompts and drafts only where this is equal. Up to 1,024 bytes.
  std::string cache_salt;

  /// So many bytes at the start and at the end of a text prompt are an instruction, which `truncate` never cuts.
  std::size_t uncut_start_bytes = 0;
  std::size_t uncut_end_bytes = 0;

  /// A conversation, which takes the place of `prompt`. The model's chat template makes the prompt of it.
  std::vector<Message> messages;
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  /// False allows one call in a reply.
  std::optional<bool> parallel_tool_calls;
  /// A JSON object of further variables for the template, such as {"enable_thinking": false}, or empty.
  std::string chat_template_kwargs;
  /// Goes on with the last message, instead of starting a reply.
  bool continue_final_message = false;

  /// At most one of these four. The text is JSON under this schema, matches this pattern, is one of these strings, or
  /// follows this GBNF grammar. In a chat they hold for the answer, and not for the reasoning.
  std::optional<std::string> json_schema;
  std::optional<std::string> regex;
  std::optional<std::vector<std::string>> choice;
  std::optional<std::string> grammar;
};

/// Describes a field to a front end, which can then offer it without knowing it.
struct RequestField {
  enum class Kind {
    kPrompt,
    kInteger,
    kNumber,
    kBoolean,
    kStrings,
    kNeutralOnly,
    kWords,
    kBiases,
    kKeyword,
    kText,
    kFiles,
    /// As kBoolean, but it may be unset, and its flag may be followed by true or false.
    kSwitch,
    kIds,
    /// Any JSON value, which a flag gives as its text.
    kJson,
  };

  std::string_view name;
  Kind kind;
  std::string_view description;

  /// Whether set_request_field() takes any number of words, so that a flag may be given several times.
  constexpr bool repeats() const {
    return kind == Kind::kStrings || kind == Kind::kWords || kind == Kind::kBiases || kind == Kind::kFiles ||
           kind == Kind::kIds;
  }
  /// Stands for the value in a line of help, such as "N" or "ID=BIAS".
  std::string_view placeholder() const;
};

std::span<const RequestField> request_fields();

/// Sets a field from the words of a command line: any number of them where it repeats(), and otherwise one.
/// Throws InputError for an unknown field or a wrong value.
void set_request_field(Request& request, std::string_view name, std::span<const std::string> words);

/// Reads a JSON object, whose fields replace those of `defaults`. A null counts as absent.
/// Throws InputError for malformed JSON, an unknown field, a wrong value or a missing prompt.
Request parse_request(std::string_view json, Request defaults = {});

}  // namespace unspool
