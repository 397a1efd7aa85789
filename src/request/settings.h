#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/step.h"
#include "prompt/chat/chat_template.h"
#include "prompt/healing.h"
#include "request/grammar/constraint_source.h"
#include "request/model_defaults.h"
#include "unspool/request.h"

namespace unspool {

struct ReplyPlan;

struct BeamSettings {
  int width = 0;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kHeuristic;
  float diversity_rate = 0;
  bool renormalize = false;
};

/// How a reply gets into the prefix cache, for the chat's next turn.
enum class ReplyCaching { kNone, kKeepPages, kPrefillWhenIdle };

/// A request with every default filled in.
struct Settings {
  struct Forced {
    int position = 0;
    TokenId token = 0;
  };

  /// Empty without an encoder.
  std::vector<TokenId> source;
  /// With an encoder, the decoder's start token.
  std::vector<TokenId> prompt;
  /// How many tokens were cut from the request's prompt.
  int truncated = 0;
  /// The most tokens, with the prompt.
  int max_length = 0;
  /// As in Result.
  std::optional<int> default_max_tokens;
  bool forces_end = false;
  int choices = 1;
  /// Without its key, which differs for each draw.
  SamplingParams sampling;
  /// Set where the request samples.
  std::optional<std::uint64_t> seed;
  /// Set where the request generates with more than one beam.
  std::optional<BeamSettings> beams;
  /// Null where they would change nothing.
  std::shared_ptr<const Rules> rules;
  /// Null where every token is allowed.
  std::shared_ptr<const TokenMask> allowed;
  /// Of two at one position, the later wins.
  std::vector<Forced> forced;
  std::vector<TokenId> end_tokens;
  std::vector<std::string> stop;
  bool shows_special_tokens = false;
  int alternatives = 0;
  bool echo = false;
  /// Computes the prompt even where nothing is generated. Only then may the prompt be empty.
  bool fill_cache = false;
  Healing healing;
  /// Null unless the output is a chat's reply that may hold reasoning or calls.
  std::shared_ptr<const ReplyPlan> reply;
  /// Set by constrain(), where the request generates.
  std::optional<ConstraintSource> constraint;
  /// The engine sets these two. Requests take turns by party, and share cached prompts and drafts within a scope.
  std::int64_t party = 0;
  std::string cache_scope;
  /// The engine sets this too.
  ReplyCaching reply_caching = ReplyCaching::kNone;

  int prompt_length() const { return static_cast<int>(prompt.size()); }
  int source_length() const { return static_cast<int>(source.size()); }
  bool generates() const { return max_length > prompt_length(); }

  /// Chooses the token at `position` of choice number `choice`. The caller sets the offset and the slot.
  Pick choose(int choice, int position) const;
  /// Scores the prompt's token at `position`. The caller sets the offset.
  Pick score(int position) const;
};

struct ModelLimits {
  int vocabulary = 0;
  int context = 0;
  bool has_encoder = false;
  /// The encoder's, if there is one.
  int prompt_vocabulary = vocabulary;
};

/// A request with what the tokenizer makes of it.
struct EncodedRequest {
  const Request& request;
  std::vector<TokenId> prompt;
  /// The ids of text that the model might generate, without special tokens.
  std::function<std::vector<TokenId>(std::string_view)> encode_word;
  /// Tokens that end this output besides the model's own.
  std::vector<TokenId> end_tokens;
  /// How many tokens were trimmed from the prompt already.
  int truncated = 0;
  Healing healing;
  /// Set for a request with messages. Its ids and end tokens have moved to the members above.
  std::optional<text::ChatPrompt> chat;
};

/// Whether the prompt's end is to be healed. Throws InputError where a suffix, files or healing cannot go with the rest
/// of the request, or with the model.
bool check_cursor_fields(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits);

/// How many tokens a prompt may keep, where the request asks for its text to be trimmed around the cursor.
std::optional<int> cursor_budget(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits);

/// How many tokens `truncate` keeps of a prompt of this length, where it cuts any.
std::optional<int> truncated_length(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits,
                                    std::ptrdiff_t length);

/// Where `truncate` would cut into the ends of the text that it has to spare: the text with a cut between them instead.
/// `count` gives a text's tokens. Throws InputError where the ends alone leave no room.
std::optional<std::string> cut_between_ends(const EncodedRequest& encoded, const ModelDefaults& defaults,
                                            const ModelLimits& limits,
                                            const std::function<int(std::string_view)>& count);

/// Applies the model's defaults to a request that has passed check_request(). Throws InputError, naming the field.
Settings resolve_settings(EncodedRequest encoded, const ModelDefaults& defaults, const ModelLimits& limits);

/// Makes the output follow a grammar. Throws InputError for beams.
void constrain(Settings& settings, ConstraintSource source);

/// Follows json_schema, regex, choice or grammar, unless the settings have a constraint already. Throws InputError.
void constrain_answer(const Request& request, Settings& settings);

}  // namespace unspool
