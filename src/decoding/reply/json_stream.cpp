#include "decoding/reply/json_stream.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "request/reply/reply_format.h"

namespace unspool {
namespace {

constexpr std::string_view kRawQuote = R"(<|"|>)";
// A call comes back within a request, which must still be readable.
constexpr std::size_t kDeepestValue = kMaxJsonDepth - 10;
constexpr std::size_t kUnicodeEscapeSize = 6;

bool is_one_of(char byte, std::string_view bytes) { return bytes.find(byte) != std::string_view::npos; }

bool is_word_byte(char byte) {
  return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         is_one_of(byte, "+-.");
}

/// Whether `byte` may be byte number `at` of a \u escape.
bool fits_escape(char byte, std::size_t at) {
  return is_one_of(byte, at == 0 ? "\\" : at == 1 ? "u" : "0123456789abcdefABCDEF");
}

bool is_surrogate_escape(std::string_view escape, std::string_view second_digits) {
  return escape.size() >= kUnicodeEscapeSize && is_one_of(escape[2], "dD") && is_one_of(escape[3], second_digits);
}

/// Empty where it is no value. Templates that print Python's words teach them to the model.
std::string json_of_word(const std::string& word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  if (word == "None") return "null";
  return Json::accept(word) ? word : "";
}

}  // namespace

void append_escaped(std::string_view text, std::string& out) {
  for (const char byte : text) {
    if (const std::size_t at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
      out += '\\';
      out += "\"\\nrt"[at];
    } else if (static_cast<unsigned char>(byte) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      out += byte;
    }
  }
}

std::string closing_of(std::string_view json) {
  JsonStream stream = JsonStream::for_object(JsonStream::Dialect::kJson);
  std::string whole;
  stream.push(json, whole);
  stream.close(whole);
  return whole.substr(json.size());
}

JsonStream JsonStream::for_object(Dialect dialect) {
  JsonStream stream;
  stream.dialect_ = dialect;
  stream.awaits_object_ = true;
  return stream;
}

std::size_t JsonStream::push(std::string_view text, std::string& out) {
  std::size_t taken = 0;
  while (taken < text.size() && take(text[taken], out)) ++taken;
  return taken;
}

void JsonStream::close(std::string& out) {
  if (std::exchange(awaits_object_, false)) out += "{}";
  if (state_ == State::kWord && !json_of_word(part_).empty()) end_word(out);
  if ((state_ == State::kString || state_ == State::kRawString) && !in_key_) {
    if (state_ == State::kRawString) append_escaped(part_, out);
    out += '"';
  }
  out.append(closers_.rbegin(), closers_.rend());
  closers_.clear();
  if (!is_whole()) state_ = State::kBroken;
}

bool JsonStream::take(char byte, std::string& out) {
  if (state_ == State::kWord && !is_word_byte(byte)) end_word(out);
  const bool is_between =
      state_ == State::kValue || state_ == State::kKey || state_ == State::kColon || state_ == State::kAfterValue;
  if (is_between && is_one_of(byte, kBlanks)) {
    if (!closers_.empty()) held_ += byte;
    return true;
  }
  switch (state_) {
    case State::kValue: return take_value(byte, out);
    case State::kKey: return take_key(byte, out);
    case State::kBareKey:
      if (byte != ':') break;
      held_ += '"';
      append_escaped(std::string_view(part_).substr(0, part_.find_last_not_of(kBlanks) + 1), held_);
      held_ += "\":";
      part_.clear();
      state_ = State::kValue;
      return true;
    case State::kColon:
    case State::kAfterValue:
      if (byte != (state_ == State::kColon ? ':' : ','))
        return state_ == State::kColon ? reject() : take_closer(byte, out);
      held_ += byte;
      state_ = byte == ',' && closers_.back() == '}' ? State::kKey : State::kValue;
      return true;
    case State::kString: take_in_string(byte, in_key_ ? held_ : out); return true;
    case State::kRawOpening:
      if (byte != kRawQuote[part_.size()]) return reject();
      if (part_.size() + 1 < kRawQuote.size()) break;
      part_.clear();
      if (!in_key_) release(out);
      (in_key_ ? held_ : out) += '"';
      state_ = State::kRawString;
      return true;
    case State::kRawString: take_in_raw_string(byte, in_key_ ? held_ : out); return true;
    case State::kWord: break;
    case State::kWhole:
    case State::kBroken: return false;
  }
  part_ += byte;
  return true;
}

bool JsonStream::take_value(char byte, std::string& out) {
  if (awaits_object_ && byte != '{') return reject();
  awaits_object_ = false;
  in_key_ = false;
  if (byte == ']') return take_closer(byte, out);
  if (byte == '<' && dialect_ == Dialect::kGemma) {
    state_ = State::kRawOpening;
    part_ = byte;
    return true;
  }
  if (is_word_byte(byte)) {
    state_ = State::kWord;
    part_ = byte;
    return true;
  }
  if (byte != '"' && (!is_one_of(byte, "{[") || closers_.size() == kDeepestValue)) return reject();
  release(out);
  out += byte;
  if (byte != '"') closers_ += byte == '{' ? '}' : ']';
  state_ = byte == '"' ? State::kString : byte == '{' ? State::kKey : State::kValue;
  return true;
}

bool JsonStream::take_key(char byte, std::string& out) {
  if (byte == '}') return take_closer(byte, out);
  in_key_ = true;
  if (byte == '"') {
    held_ += byte;
    state_ = State::kString;
    return true;
  }
  if (dialect_ != Dialect::kGemma || byte == ':') return reject();
  part_ = byte;
  state_ = byte == '<' ? State::kRawOpening : State::kBareKey;
  return true;
}

bool JsonStream::take_closer(char byte, std::string& out) {
  if (closers_.empty() || byte != closers_.back()) return reject();
  if (held_.find_first_not_of(kBlanks) != std::string::npos) held_.clear();  // A comma with nothing after it.
  release(out);
  out += byte;
  closers_.pop_back();
  end_value();
  return true;
}

void JsonStream::take_in_string(char byte, std::string& out) {
  if (part_.empty()) {
    if (byte == '\\') {
      part_ = byte;
    } else if (byte == '"') {
      out += byte;
      end_value();
    } else {
      append_escaped({&byte, 1}, out);
    }
    return;
  }
  if (part_.size() == 1 && is_one_of(byte, R"("\/bfnrt)")) {
    out += std::exchange(part_, {}) + byte;
    return;
  }
  const bool fits = fits_escape(byte, part_.size() % kUnicodeEscapeSize);
  part_ += byte;
  const bool opens_pair = is_surrogate_escape(part_, "89abAB");
  if (fits && part_.size() < (opens_pair ? 2 : 1) * kUnicodeEscapeSize) return;

  // Half a surrogate pair is no character, and a backslash that escapes nothing is a backslash.
  const std::string escape = std::exchange(part_, {});
  std::size_t used = kUnicodeEscapeSize;
  if (fits && opens_pair && is_surrogate_escape(std::string_view(escape).substr(used), "cdefCDEF")) {
    out += escape;
    return;
  }
  if (!fits && escape.size() <= kUnicodeEscapeSize) {
    out += "\\\\";
    used = 1;
  } else {
    out += is_surrogate_escape(escape, "89abcdefABCDEF") ? "\\ufffd" : escape;
  }
  for (const char rest : escape.substr(used)) take_in_string(rest, out);
}

void JsonStream::take_in_raw_string(char byte, std::string& out) {
  part_ += byte;
  while (!kRawQuote.starts_with(part_)) {
    append_escaped(std::string_view(part_).substr(0, 1), out);
    part_.erase(0, 1);
  }
  if (part_ != kRawQuote) return;
  part_.clear();
  out += '"';
  end_value();
}

void JsonStream::end_word(std::string& out) {
  release(out);
  const std::string json = json_of_word(part_);
  has_quoted_ = has_quoted_ || json.empty();
  out += json.empty() ? '"' + part_ + '"' : json;
  part_.clear();
  end_value();
}

void JsonStream::end_value() {
  state_ = std::exchange(in_key_, false) ? State::kColon : closers_.empty() ? State::kWhole : State::kAfterValue;
}

void JsonStream::release(std::string& out) {
  out += held_;
  held_.clear();
}

bool JsonStream::reject() {
  state_ = State::kBroken;
  return false;
}

}  // namespace unspool
