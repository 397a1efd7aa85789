#include "prompt/trimming.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "prompt/cut_points.h"

namespace unspool::text {
namespace {

/// A little above what code has, so that a first guess at how much text fills a budget is seldom short.
constexpr std::size_t kBytesPerToken = 5;
/// Near a cut, tokens differ from those of the whole text.
constexpr std::size_t kUnsureTokens = 8;

/// How far each count of tokens reaches from one end of a text.
class Reach {
 public:
  enum class From { kStart, kEnd };

  /// Tokenizes until it has more than `most` tokens, or the whole text.
  Reach(const Tokenizer& tokenizer, const PieceOptions& options, std::string_view text, From from, std::size_t most,
        KnownPieces* known = nullptr)
      : tokenizer_(tokenizer), size_(text.size()) {
    for (std::size_t bytes = (most + kUnsureTokens) * kBytesPerToken;; bytes *= 2) {
      const std::string_view part = from == From::kStart
                                        ? text.substr(0, character_start(text, bytes))
                                        : text.substr(character_start(text, size_ - std::min(bytes, size_)));
      ids_ = encode_once(tokenizer, part, options, known).ids;
      if (part.size() == size_ || ids_.size() > most + kUnsureTokens) break;
    }
    if (from == From::kEnd) std::ranges::reverse(ids_);
  }

  /// Exact unless it is above `most`.
  std::size_t tokens() const { return ids_.size(); }

  /// A normalizer can make this inexact, but it covers the text only if the tokens do.
  std::size_t bytes(std::size_t tokens) const {
    if (tokens >= ids_.size()) return size_;
    std::size_t sum = 0;
    for (const TokenId id : std::span(ids_).first(tokens)) sum += tokenizer_.token_bytes(id).size();
    return std::min(sum, size_ - 1);
  }

 private:
  const Tokenizer& tokenizer_;
  std::size_t size_;
  std::vector<TokenId> ids_;
};

Reach head_of(const Tokenizer& tokenizer, const FimTemplate& layout, std::string_view text, std::size_t most,
              KnownPieces* known) {
  return {tokenizer, {.continues = true, .plain = true, .markers = layout.markers}, text, Reach::From::kStart, most,
          known};
}

std::size_t size_of(const CursorText& text) {
  std::size_t bytes = text.prefix.size() + text.suffix.value_or("").size();
  for (const ContextFile& file : text.files) bytes += file.name.size() + file.text.size();
  return bytes;
}

/// Takes apart a prompt in which a client wrote the markers itself, so that trimming does not cut them off.
std::optional<CursorText> split_at_markers(std::string_view prompt, const FimTemplate& layout) {
  using enum FimTemplate::Part::Kind;
  constexpr auto kUsual = std::to_array({kMarker, kPrefix, kMarker, kSuffix, kMarker});
  const std::vector<FimTemplate::Part>& parts = layout.parts;
  if (!std::ranges::equal(parts, kUsual, {}, &FimTemplate::Part::kind) || !prompt.ends_with(parts[4].text)) return {};
  prompt.remove_suffix(parts[4].text.size());
  const std::size_t start = prompt.rfind(parts[0].text);
  if (start == std::string_view::npos) return {};
  prompt.remove_prefix(start + parts[0].text.size());
  const std::size_t cursor = prompt.find(parts[2].text);
  if (cursor == std::string_view::npos) return {};
  return CursorText{.prefix = prompt.substr(0, cursor), .suffix = prompt.substr(cursor + parts[2].text.size())};
}

class Trimmer {
 public:
  Trimmer(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text, std::size_t budget)
      : tokenizer_(tokenizer),
        layout_(layout),
        text_(text),
        budget_(budget),
        prefix_(tokenizer, {.continues = true, .plain = text.suffix.has_value(), .markers = layout.markers},
                text.prefix, Reach::From::kEnd, budget),
        suffix_(head_of(tokenizer, layout, text.suffix.value_or(""), budget, text.known)) {}

  bool prefix_fits() const { return prefix_.tokens() <= budget_; }

  /// Pieces can take a few more tokens together than apart, so what is written is counted again.
  CursorPrompt write(std::size_t& kept_bytes) const {
    const CursorText bare{.suffix = text_.suffix ? std::optional<std::string_view>("") : std::nullopt,
                          .filename = text_.filename};
    const std::size_t markers = write_prompt(tokenizer_, layout_, bare).ids.size();
    if (markers > budget_) {
      refuse_param("max_prompt_tokens",
                   "max_prompt_tokens and the context leave room for {} tokens, but the prompt's markers take {}",
                   budget_, markers);
    }
    std::size_t room = budget_ - markers;
    for (CursorText kept = keep(room);;) {
      CursorPrompt prompt = write_prompt(tokenizer_, layout_, kept);
      kept_bytes = size_of(kept);
      if (prompt.ids.size() <= budget_) return prompt;
      if (kept.files.empty()) {
        room -= std::min(room, prompt.ids.size() - budget_);
        kept = room > 0 ? keep(room) : bare;
        kept.files = {};
      } else {
        kept.files = fewer_files(kept);
      }
    }
  }

 private:
  /// The most of the last files with which the prompt fits, where it does not with all of them.
  std::span<const ContextFile> fewer_files(CursorText text) const {
    const std::span<const ContextFile> files = text.files;
    std::size_t fitting = 0;
    for (std::size_t too_many = files.size(); fitting + 1 < too_many;) {
      text.files = files.last((fitting + too_many) / 2);
      (write_prompt(tokenizer_, layout_, text).ids.size() <= budget_ ? fitting : too_many) = text.files.size();
    }
    return files.last(fitting);
  }

  CursorText keep(std::size_t room) const {
    CursorText kept = text_;
    if (const std::size_t both = prefix_.tokens() + suffix_.tokens(); both <= room) {
      kept.files = text_.files.last(files_within(room - both));
      return kept;
    }
    kept.files = {};
    // What a coarse cut leaves over does not go to the suffix, which is computed again at every keystroke.
    const std::size_t for_prefix = std::min(prefix_.tokens(), room - std::min(suffix_.tokens(), room / 4));
    // Further apart, the bounds would move the cut less often, but keep less.
    kept.prefix = steady_tail(text_.prefix, prefix_.bytes(for_prefix * 5 / 8), prefix_.bytes(for_prefix));
    if (text_.suffix) kept.suffix = head_lines(*text_.suffix, suffix_.bytes(room - for_prefix));
    return kept;
  }

  std::size_t files_within(std::size_t room) const {
    std::size_t count = 0;
    for (; count < text_.files.size(); ++count) {
      const ContextFile& file = text_.files[text_.files.size() - 1 - count];
      const std::size_t tokens = head_of(tokenizer_, layout_, file.name, room, text_.known).tokens() +
                                 head_of(tokenizer_, layout_, file.text, room, text_.known).tokens() + 1;
      if (tokens > room) break;
      room -= tokens;
    }
    return count;
  }

  const Tokenizer& tokenizer_;
  const FimTemplate& layout_;
  CursorText text_;
  std::size_t budget_;
  Reach prefix_, suffix_;
};

}  // namespace

CursorPrompt write_trimmed_prompt(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text,
                                  const TokenBudget& budget) {
  CursorText used = text;
  if (used.suffix && !layout.uses_suffix()) used.suffix = "";
  const auto most = static_cast<std::size_t>(budget.whole);
  const std::size_t bytes = size_of(used);
  const auto with_short_suffix = [&](CursorText given) {
    if (!given.suffix || !budget.suffix || *budget.suffix >= budget.whole) return given;
    const auto tokens = static_cast<std::size_t>(*budget.suffix);
    given.suffix =
        head_lines(*given.suffix, head_of(tokenizer, layout, *given.suffix, tokens, text.known).bytes(tokens));
    return given;
  };
  used = with_short_suffix(used);
  std::optional<std::size_t> whole;
  if (size_of(used) == bytes && bytes <= 2 * kBytesPerToken * most) {
    CursorPrompt prompt = write_prompt(tokenizer, layout, used);
    if (prompt.ids.size() <= most) return prompt;
    whole = prompt.ids.size();
  }

  const Trimmer trimmer(tokenizer, layout, used, most);
  const auto marked = used.suffix || trimmer.prefix_fits() ? std::nullopt : split_at_markers(used.prefix, layout);
  std::size_t kept_bytes = 0;
  CursorPrompt prompt = marked ? Trimmer(tokenizer, layout, with_short_suffix(*marked), most).write(kept_bytes)
                               : trimmer.write(kept_bytes);
  const std::size_t kept = prompt.ids.size();
  const std::size_t trimmed =
      whole ? *whole - kept
            : ceil_div((bytes - kept_bytes) * std::max<std::size_t>(kept, 1), kept_bytes + kBytesPerToken);
  prompt.trimmed = static_cast<int>(std::min<std::size_t>(trimmed, std::numeric_limits<int>::max()));
  return prompt;
}

}  // namespace unspool::text
