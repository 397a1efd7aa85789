// How long a request's prompt and output are, and which tokens are forced at the output's ends.

#include <algorithm>

#include "base/fail.h"
#include "base/prompt_too_long.h"
#include "prompt/cut_points.h"
#include "request/precedence.h"

namespace unspool {
namespace {

/// A decoder may go on for ever. A reply, a translation or a summary has an end of its own, and gets the whole context.
constexpr int kDefaultMaxTokens = 128;
/// A search reserves the KV cache for its longest output, and few would run at once if that were the context. This is
/// still far beyond any translation or summary.
constexpr std::int64_t kLeastSearchTokens = 256;
constexpr std::int64_t kSearchTokensPerSourceToken = 4;
/// No layout for filling in the middle has more markers.
constexpr int kMostMarkers = 8;

/// The model's max_length, where nothing overrides it.
std::optional<int> length_limit(const Precedence& given) {
  return given.request.max_tokens || given.defaults.fields.max_tokens ? std::nullopt : given.defaults.max_length;
}

int default_max_tokens(const Precedence& given, const Settings& settings) {
  if (!given.limits.has_encoder && given.request.messages.empty()) return kDefaultMaxTokens;
  if (given.beam_width() == 1) return given.limits.context;
  const std::int64_t least = std::max(given.value(&Request::min_tokens, 0), given.defaults.min_length.value_or(0));
  const std::int64_t tokens = least + kLeastSearchTokens + kSearchTokensPerSourceToken * settings.source_length();
  return static_cast<int>(std::min<std::int64_t>(tokens, given.limits.context));
}

int max_tokens_of(const Precedence& given, const Settings& settings) {
  const int prompt_length = settings.prompt_length();
  const std::optional<int> limit = length_limit(given);
  if (!limit) return given.value(&Request::max_tokens, default_max_tokens(given, settings));
  if (*limit <= prompt_length) {
    refuse_param("max_tokens", "the prompt has {} tokens, but {} sets max_length to {}; set max_tokens to override it",
                 prompt_length, given.defaults.origin, *limit);
  }
  return *limit - prompt_length;
}

int most_prompt_tokens(const Precedence& given) {
  return std::min(given.request.max_prompt_tokens.value_or(given.limits.context), given.limits.context);
}

/// For the prompt and the output together.
int room_of(const Precedence& given) {
  return std::clamp(length_limit(given).value_or(given.limits.context), 1, given.limits.context);
}

/// How many tokens `truncate` keeps of a prompt that is too long. A decoder's is so where it leaves no room to
/// generate, and the output then gets what it asks for, up to half of the room.
std::optional<int> length_after_cut(const Precedence& given, std::ptrdiff_t length) {
  const int most = most_prompt_tokens(given);
  if (given.limits.has_encoder) return length > most ? std::optional(most) : std::nullopt;
  const int room = room_of(given);
  const int usual = given.request.messages.empty() ? kDefaultMaxTokens : room;
  const int output = std::min(given.value(&Request::max_tokens, usual), room / 2);
  if (length <= std::min(room - std::min(output, 1), most)) return std::nullopt;
  return std::min(room - output, most);
}

void cut_source(const Precedence& given, int kept, std::vector<TokenId>& source) {
  const TokenId last = source.back();
  source.resize(kept);
  if (std::ranges::count(given.defaults.end_tokens, last) > 0) source.back() = last;
}

void cut_prompt(const Precedence& given, int kept, std::vector<TokenId>& prompt) {
  const int head = kept > 1 && prompt.front() == given.defaults.begin_token ? 1 : 0;
  prompt.erase(prompt.begin() + head, prompt.end() - (kept - head));
}

/// How many tokens the prompt's text may keep, where `truncate` cuts anything.
std::optional<int> text_budget(const Precedence& given, const EncodedRequest& encoded) {
  const std::optional<int> budget = cursor_budget(given.request, given.defaults, given.limits);
  if (!budget) return length_after_cut(given, std::ssize(encoded.prompt));
  if (encoded.truncated == 0) return std::nullopt;
  // Trimming leaves the text before the cursor whole where it takes three quarters of what the markers leave.
  const bool is_laid_out = given.request.suffix || !given.request.files.empty();
  return is_laid_out ? std::max(*budget - kMostMarkers, 0) / 4 * 3 : *budget;
}

/// The largest size below `too_large` that fits, or 0. It starts small, so the work depends on the answer.
std::size_t largest_fitting(std::size_t too_large, const std::function<bool(std::size_t)>& fits) {
  std::size_t fitting = 0;
  while (fitting + 1 < too_large) {
    const std::size_t size = std::min(2 * fitting + 64, (fitting + too_large) / 2);
    (fits(size) ? fitting : too_large) = size;
  }
  return fitting;
}

void check_prompt(const std::vector<TokenId>& prompt, const ModelLimits& limits) {
  if (prompt.empty()) refuse_param("prompt", "the prompt is empty");
  if (std::ssize(prompt) > limits.context) throw PromptTooLong(prompt.size(), limits.context);
  for (const TokenId id : prompt) {
    if (id < 0 || id >= limits.prompt_vocabulary) {
      refuse_param("prompt", "the prompt has token id {}, but the model's ids are 0 to {}", id,
                   limits.prompt_vocabulary - 1);
    }
  }
}

TokenId start_token_of(const Precedence& given) {
  const std::optional<TokenId>& token = given.defaults.start_token;
  if (!token) {
    refuse_param("decoder_start_token_id", "{} sets neither decoder_start_token_id nor bos_token_id",
                 given.defaults.origin);
  }
  given.check_token("decoder_start_token_id", *token);
  return *token;
}

}  // namespace

std::optional<int> truncated_length(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits,
                                    std::ptrdiff_t length) {
  return request.truncate ? length_after_cut({request, defaults, limits}, length) : std::nullopt;
}

std::optional<int> cursor_budget(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits) {
  if (!request.truncate || limits.has_encoder) return std::nullopt;
  if (!request.suffix && request.files.empty() && !request.max_prompt_tokens) return std::nullopt;
  // Editors ask for far more tokens than a completion takes, so the output is promised only a quarter of the room.
  const Precedence given{request, defaults, limits};
  const int room = room_of(given);
  const int output = std::min(given.value(&Request::max_tokens, kDefaultMaxTokens), std::max(room / 4, 1));
  return std::min(room - output, most_prompt_tokens(given));
}

std::optional<std::string> cut_between_ends(const EncodedRequest& encoded, const ModelDefaults& defaults,
                                            const ModelLimits& limits,
                                            const std::function<int(std::string_view)>& count) {
  const Request& request = encoded.request;
  const auto* whole = std::get_if<std::string>(&request.prompt);
  const std::size_t start_bytes = request.uncut_start_bytes;
  const std::size_t end_bytes = request.uncut_end_bytes;
  if (!request.truncate || whole == nullptr || (start_bytes == 0 && end_bytes == 0)) return std::nullopt;
  if (start_bytes > whole->size() || end_bytes > whole->size() - start_bytes) {
    refuse_param("prompt", "the prompt has {} bytes, fewer than uncut_start_bytes and uncut_end_bytes", whole->size());
  }
  const Precedence given{request, defaults, limits};
  const std::optional<int> budget = text_budget(given, encoded);
  if (!budget) return std::nullopt;

  const std::string start = whole->substr(0, start_bytes);
  const std::string end = whole->substr(whole->size() - end_bytes);
  const std::string_view middle = std::string_view(*whole).substr(start_bytes, whole->size() - start_bytes - end_bytes);
  const auto keeping = [&](std::size_t bytes) {
    const std::string_view kept = limits.has_encoder
                                      ? middle.substr(0, text::character_start(middle, bytes))
                                      : middle.substr(text::character_start(middle, middle.size() - bytes));
    return fmt::format("{}{}{}", start, kept, end);
  };
  const std::size_t bytes =
      largest_fitting(middle.size() + 1, [&](std::size_t size) { return count(keeping(size)) <= *budget; });
  std::string cut = keeping(bytes);
  if (count(cut) > *budget || (cut.size() == start_bytes + end_bytes && !middle.empty())) {
    refuse_param("prompt", "truncate can keep {} tokens, but the prompt's prefix and suffix take {}, and are never cut",
                 *budget, count(start + end));
  }
  // The usual cut takes a source's end, or a decoder's start.
  const bool usual_cut_serves = !cursor_budget(request, defaults, limits) && (limits.has_encoder ? end : start).empty();
  return usual_cut_serves ? std::nullopt : std::optional(std::move(cut));
}

void resolve_lengths(const Precedence& given, std::vector<TokenId> prompt, Settings& settings) {
  const ModelLimits& limits = given.limits;
  const std::size_t whole = prompt.size();
  if (prompt.empty() && given.request.fill_cache && given.request.max_tokens == 0) return;
  const bool may_cut = given.request.truncate && given.request.messages.empty();
  if (const std::optional<int> kept = length_after_cut(given, std::ssize(prompt)); kept && may_cut) {
    (limits.has_encoder ? cut_source : cut_prompt)(given, *kept, prompt);
  }
  check_prompt(prompt, limits);
  if (std::ssize(prompt) > most_prompt_tokens(given)) {
    refuse_param("prompt", "the prompt has {} tokens, but max_prompt_tokens is {}; set truncate to trim it",
                 prompt.size(), most_prompt_tokens(given));
  }
  settings.truncated = static_cast<int>(whole - prompt.size());
  (limits.has_encoder ? settings.source : settings.prompt) = std::move(prompt);
  if (limits.has_encoder) settings.prompt = {start_token_of(given)};

  const int length = settings.prompt_length();
  const int max_tokens = max_tokens_of(given, settings);
  if (given.request.min_tokens > max_tokens) {
    refuse_param("min_tokens", "min_tokens is {}, but max_tokens is {}", given.request.min_tokens.value_or(0),
                 max_tokens);
  }
  settings.max_length = length + std::min(max_tokens, limits.context - length);

  const auto force = [&](const char* name, const std::optional<TokenId>& token, int position) {
    if (!token || given.switched_off(name) || position < length || position >= settings.max_length) return false;
    given.check_token(name, *token);
    settings.forced.push_back({.position = position, .token = *token});
    return true;
  };
  force("forced_bos_token_id", given.defaults.forced_first, 1);
  // An output that the context cuts short has no last token to force.
  if (settings.max_length - length == max_tokens) {
    if (!given.request.max_tokens) settings.default_max_tokens = max_tokens;
    settings.forces_end = force("forced_eos_token_id", given.defaults.forced_last, settings.max_length - 1);
  }
}

}  // namespace unspool
