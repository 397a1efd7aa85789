#include "tokenizer/stages/decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "tokenizer/regex/pattern.h"
#include "tokenizer/stages/byte_tokens.h"
#include "tokenizer/stages/metaspace.h"

namespace unspool::text {
namespace {

using Kind = Utf8Sequence::Kind;

/// Takes what is settled from the held bytes. An ill-formed sequence gives one U+FFFD, or one for `each_byte`.
std::string settle_held_bytes(DecoderState& state, bool each_byte) {
  std::string text;
  std::string_view rest = state.held;
  while (!rest.empty()) {
    const Utf8Sequence next = first_sequence(rest);
    if (next.kind == Kind::kUnfinished) break;
    text += next.kind == Kind::kCharacter ? rest.substr(0, next.size) : kReplacementCharacter;
    rest.remove_prefix(next.kind == Kind::kInvalid && each_byte ? 1 : next.size);
  }
  state.held.erase(0, state.held.size() - rest.size());
  return text;
}

std::string push_byte_level(std::string_view token, DecoderState& state) {
  const std::optional<std::string> bytes = parse_byte_level(token);
  state.held += bytes ? *bytes : token;
  return settle_held_bytes(state, false);
}

/// Byte fallback gives one U+FFFD for each byte, from the first bad one to the end of the run of byte tokens.
std::string replace_held_bytes(DecoderState& state) {
  std::string text;
  for (; !state.held.empty(); state.held.pop_back()) text += kReplacementCharacter;
  return text;
}

std::string push_fallback(std::string_view token, DecoderState& state) {
  const std::optional<char> byte = parse_byte_fallback(token);
  if (!byte) {
    state.broken_run = false;
    return replace_held_bytes(state).append(token);
  }
  state.held += *byte;
  const Kind kind = first_sequence(state.held).kind;
  state.broken_run = state.broken_run || kind == Kind::kInvalid;
  if (state.broken_run) return replace_held_bytes(state);
  return kind == Kind::kCharacter ? std::exchange(state.held, {}) : std::string();
}

std::string push_sentencepiece(std::string_view token, DecoderState& state) {
  const std::optional<char> byte = parse_byte_fallback(token);
  if (!byte) return replace_held_bytes(state).append(token);
  state.held += *byte;
  return settle_held_bytes(state, true);
}

/// Turns markers into spaces, and holds white space back until more text follows it. White space is Python's.
std::string trim_marked(std::string_view text, DecoderState& state) {
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    const std::string_view character = code == U'▁' ? " " : text.substr(0, size);
    text.remove_prefix(size);
    if (code != U'▁' && !CharacterSet::space().contains(code) && (code < 0x1C || code > 0x1F)) {
      result.append(std::exchange(state.spaces, {})).append(character);
      state.past_strip = true;
    } else if (state.past_strip) {
      state.spaces += character;
    }
  }
  return result;
}

}  // namespace

Decoder Decoder::marian(bool has_byte_pieces) {
  Decoder decoder;
  decoder.bytes_ = has_byte_pieces ? Bytes::kSentencePiece : Bytes::kNone;
  decoder.trims_ = true;
  return decoder;
}

Decoder::Decoder(std::optional<Field> stage) {
  if (!stage) {
    rewrites_.emplace_back([](std::string& token, bool is_first) { token.insert(0, is_first ? "" : " "); });
  }
  bool separate = true;  // No step has joined any tokens yet.
  bool fused = false;    // All tokens are joined into one.
  for (const Field step : steps_of(stage, "decoders")) {
    const std::string_view type = step["type"].string();
    const auto require = [&](bool in_place, std::string_view place) {
      if (!in_place) step.refuse(fmt::format("{} is supported only {}", type, place));
    };
    if (type == "Fuse") {
      separate = false;
      fused = true;
      continue;
    }
    if (type == "Strip") {
      require(fused && strip_character_.empty(), "once, after Fuse or ByteLevel");
      require(step["stop"].number() == 0, "with a stop of 0");
      strip_character_ = step["content"].character();
      strip_count_ = step["start"].integer(std::numeric_limits<std::int32_t>::max());
      continue;
    }
    if (type == "Replace") {
      rewrites_.emplace_back(
          [pattern = Pattern::load(step["pattern"]), content = std::string(step["content"].string())](
              std::string& token, bool /*is_first*/) { token = pattern.replace(token, content); });
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else if (type == "WordPiece") {
      add_word_piece(step);
    } else if (type == "ByteLevel") {
      bytes_ = Bytes::kByteLevel;
      fused = true;
    } else if (type == "ByteFallback") {
      bytes_ = Bytes::kFallback;
    } else {
      step["type"].refuse_choice("ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece, Sequence");
    }
    require(separate, "before ByteFallback, ByteLevel and Fuse");
    separate = bytes_ == Bytes::kNone;
  }
}

void Decoder::add_metaspace(Field step) {
  const Metaspace settings = Metaspace::load(step);
  const bool prepended = settings.prepend != Metaspace::Prepend::kNever;
  rewrites_.emplace_back([marker = Pattern::literal(settings.marker), prepended](std::string& token, bool is_first) {
    token = marker.replace(token, is_first && prepended ? "" : " ");
  });
}

void Decoder::add_word_piece(Field step) {
  rewrites_.emplace_back([prefix = std::string(step["prefix"].string()), cleans = step["cleanup"].boolean()](
                             std::string& token, bool is_first) {
    if (is_first) return;
    // No space comes before these.
    constexpr std::array kClinging = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    const auto starts_token = [&](const char* start) { return token.starts_with(start); };
    if (token.starts_with(prefix)) {
      token.erase(0, prefix.size());
    } else if (!cleans || std::ranges::none_of(kClinging, starts_token)) {
      token.insert(0, 1, ' ');
    }
  });
}

std::string Decoder::push(std::string_view token, DecoderState& state) const {
  std::string text(token);
  for (const auto& rewrite : rewrites_) rewrite(text, !state.started);
  state.started = true;
  if (bytes_ == Bytes::kByteLevel) text = push_byte_level(text, state);
  if (bytes_ == Bytes::kFallback) text = push_fallback(text, state);
  if (bytes_ == Bytes::kSentencePiece) text = push_sentencepiece(text, state);
  return strip(std::move(text), state);
}

std::string Decoder::push_bytes(std::string_view bytes, DecoderState& state) const {
  state.held += bytes;
  return strip(settle_held_bytes(state, bytes_ != Bytes::kByteLevel), state);
}

std::string Decoder::bytes(std::string_view token) const {
  std::string text(token);
  for (const auto& rewrite : rewrites_) rewrite(text, false);
  if (bytes_ == Bytes::kByteLevel) return parse_byte_level(text).value_or(text);
  if (const std::optional<char> byte = parse_byte_fallback(text); byte && bytes_ != Bytes::kNone) return {*byte};
  if (!trims_) return text;
  static const Pattern marker = Pattern::literal("▁");
  return marker.replace(text, " ");
}

std::string Decoder::flush(DecoderState& state) const {
  // What byte-level text holds is one ill-formed sequence, however long.
  if (bytes_ == Bytes::kByteLevel && !state.held.empty()) state.held.resize(1);
  return strip(replace_held_bytes(state), state);
}

std::string Decoder::strip(std::string text, DecoderState& state) const {
  if (trims_) return trim_marked(text, state);
  while (!state.past_strip && state.stripped < strip_count_ && text.starts_with(strip_character_)) {
    text.erase(0, strip_character_.size());
    ++state.stripped;
  }
  state.past_strip = state.past_strip || !text.empty();
  return text;
}

}  // namespace unspool::text
