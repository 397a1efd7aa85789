#include "server/protocols/routes/alignment.h"

#include <algorithm>

#include "base/utf8.h"

namespace unspool::server {
namespace {

/// How far the text may run ahead of its tokens, where a tokenizer changed it.
constexpr std::size_t kSearchedBytes = 64;

struct Rendering {
  std::string text;
  /// How much of it comes from earlier tokens alone.
  std::size_t earlier = 0;
  std::string unfinished;
};

Rendering render(const std::string& held, std::string_view token) {
  using Kind = text::Utf8Sequence::Kind;
  const std::string bytes = held + std::string(token);
  Rendering rendering;
  for (std::string_view rest = bytes; !rest.empty();) {
    const text::Utf8Sequence sequence = text::first_sequence(rest);
    if (sequence.kind == Kind::kUnfinished) {
      rendering.unfinished = rest;
      break;
    }
    rendering.text += sequence.kind == Kind::kCharacter ? rest.substr(0, sequence.size) : text::kReplacementCharacter;
    rest.remove_prefix(sequence.size);
    if (rest.size() >= token.size()) rendering.earlier = rendering.text.size();
  }
  return rendering;
}

}  // namespace

std::optional<std::size_t> Aligner::place(std::string_view token, std::string_view text, bool complete) {
  Rendering rendering = render(held_, token);
  const std::string_view piece = rendering.text;
  const std::string_view rest = text.substr(at_, piece.size() + kSearchedBytes);
  const bool is_cut_short = rest.size() < piece.size() && piece.starts_with(rest);
  if (is_cut_short && !complete) return std::nullopt;
  std::size_t begin = 0;
  std::size_t end = 0;
  if (rest.starts_with(piece) || is_cut_short) {
    begin = std::min(rendering.earlier, rest.size());
    end = std::min(piece.size(), rest.size());
  } else if (piece.starts_with(' ') && rest.starts_with(piece.substr(1))) {
    end = piece.size() - 1;
  } else if (const std::size_t found = rest.find(piece); found != std::string_view::npos) {
    begin = found + rendering.earlier;
    end = found + piece.size();
  } else if (!complete && rest.size() < piece.size() + kSearchedBytes) {
    return std::nullopt;
  }
  held_ = std::move(rendering.unfinished);
  const std::size_t place = at_ + begin;
  at_ += end;
  return place;
}

std::size_t retyped_bytes(std::string_view typed, std::string_view tokens, std::string_view text) {
  constexpr std::size_t kLongestToken = 1024;
  text = text.substr(0, kLongestToken);
  std::size_t best = 0;
  std::ptrdiff_t best_agreement = 0;
  for (std::size_t size = 0; size <= std::min(tokens.size(), kLongestToken); ++size) {
    if (!typed.ends_with(tokens.substr(0, size))) continue;
    const std::ptrdiff_t agreement = std::ranges::mismatch(text, tokens.substr(size)).in1 - text.begin();
    if (agreement < best_agreement) continue;
    best = size;
    best_agreement = agreement;
  }
  return best;
}

std::ptrdiff_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !text::is_continuation_byte(byte); });
}

}  // namespace unspool::server
