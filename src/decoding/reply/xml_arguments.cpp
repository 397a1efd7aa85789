#include "decoding/reply/xml_arguments.h"

#include <algorithm>
#include <optional>

#include "decoding/reply/json_stream.h"
#include "decoding/reply/pattern_match.h"

namespace unspool {
namespace {

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

/// What a value that starts with `byte` can be, besides a string.
unsigned kinds_starting_with(char byte) {
  using enum ParameterType::Kind;
  if (byte == '{') return kObject;
  if (byte == '[') return kArray;
  if (byte == 'n' || byte == 'N') return kNull;
  if (byte == 't' || byte == 'T' || byte == 'f' || byte == 'F') return kBoolean;
  return byte == '-' || (byte >= '0' && byte <= '9') ? kInteger | kFraction : 0;
}

/// The value as JSON, if it is one of the type's kinds other than a string.
std::optional<std::string> typed_value(std::string_view text, const ParameterType& type) {
  if (text.empty()) return std::nullopt;
  const bool may_be_string = (type.kinds & ParameterType::kString) != 0;
  unsigned kinds = kinds_starting_with(text.front()) & type.kinds;
  if (may_be_string && text.find_first_of(".eE") != std::string_view::npos) kinds &= ~unsigned{ParameterType::kInteger};
  if (kinds == 0) return std::nullopt;
  JsonStream stream;
  std::string json;
  if (stream.push(text, json) < text.size()) return std::nullopt;
  stream.push(" ", json);
  if (!stream.is_whole() || (may_be_string && stream.has_quoted())) return std::nullopt;
  return json;
}

}  // namespace

XmlArguments::XmlArguments(ArgumentStyle style, const ToolParameters& parameters)
    : tags_(style == ArgumentStyle::kQwenXml
                ? Tags{"<parameter=", ">", ">", "</parameter>", true}
                : Tags{"<arg_key>", "</arg_key>", "</arg_key>~<arg_value>", "</arg_value>", false}),
      parameters_(&parameters) {}

std::size_t XmlArguments::push(std::string_view text, std::string& out) {
  std::string_view rest = text;
  for (bool goes_on = true; goes_on && !is_whole();) {
    goes_on = state_ == State::kBetween ? take_key_open(rest, out)
              : state_ == State::kKey   ? take_key(rest)
                                        : take_value(rest, out);
  }
  return text.size() - rest.size();
}

void XmlArguments::close(std::string_view rest, std::string& out) {
  if (state_ == State::kValue || state_ == State::kString) {
    add_to_value(rest, out);
    end_value(out);
  }
  if (!is_whole()) end(out);
}

bool XmlArguments::take_key_open(std::string_view& text, std::string& out) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  if (text.starts_with(tags_.key_open)) {
    text.remove_prefix(tags_.key_open.size());
    state_ = State::kKey;
    return true;
  }
  if (!tags_.key_open.starts_with(text)) end(out);
  return false;
}

bool XmlArguments::take_key(std::string_view& text) {
  for (std::size_t at = text.find(tags_.key_close); at != std::string_view::npos;
       at = text.find(tags_.key_close, at + 1)) {
    const PatternMatch match = match_pattern(tags_.value_open, text.substr(at), {});
    if (match.kind == PatternMatch::Kind::kUndecided) return false;
    if (match.kind == PatternMatch::Kind::kNone) continue;
    key_ = text.substr(0, at);
    text.remove_prefix(at + match.size);
    state_ = State::kValue;
    is_at_value_start_ = true;
    return true;
  }
  return false;
}

bool XmlArguments::take_value(std::string_view& text, std::string& out) {
  const std::size_t close = text.find(tags_.value_close);
  std::size_t size = close;
  if (close == std::string_view::npos) {
    size = text.size() - std::min(text.size(), tags_.value_close.size());
    while (!tags_.value_close.starts_with(text.substr(size))) ++size;
  }
  add_to_value(text.substr(0, size), out);
  text.remove_prefix(size);
  if (close == std::string_view::npos) return false;
  text.remove_prefix(tags_.value_close.size());
  if (is_within_json_string()) {
    value_ += tags_.value_close;
  } else {
    end_value(out);
  }
  return true;
}

// An array or an object may quote the closing tag. A plain string cannot, and ends with a newline if the format has
// one.
bool XmlArguments::is_within_json_string() const {
  const bool may_end_string =
      tags_.has_lines ? value_.ends_with('\n') : (parameters_->of(key_).kinds & ParameterType::kString) != 0;
  if (state_ != State::kValue || may_end_string || !(value_.starts_with('[') || value_.starts_with('{'))) return false;
  bool is_within = false;
  for (std::size_t at = 0; at < value_.size(); at += value_[at] == '\\' ? 2 : 1) {
    if (value_[at] == '"') is_within = !is_within;
  }
  return is_within;
}

void XmlArguments::add_to_value(std::string_view text, std::string& out) {
  if (text.empty()) return;
  if (is_at_value_start_ && tags_.has_lines && text.front() == '\n') text.remove_prefix(1);
  is_at_value_start_ = false;
  value_ += text;
  if (state_ == State::kValue) {
    const ParameterType& type = parameters_->of(key_);
    const std::size_t first = value_.find_first_not_of(kBlanks);
    if (first == std::string::npos || (type.kinds & ParameterType::kString) == 0 ||
        (type.kinds & kinds_starting_with(value_[first])) != 0) {
      return;
    }
    write_key(out);
    out += '"';
    state_ = State::kString;
  }
  const std::size_t size = value_.size() - (tags_.has_lines && value_.ends_with('\n') ? 1 : 0);
  append_escaped(std::string_view(value_).substr(0, size), out);
  value_.erase(0, size);
}

void XmlArguments::end_value(std::string& out) {
  if (tags_.has_lines && value_.ends_with('\n')) value_.pop_back();
  if (state_ == State::kString) {
    out += '"';
  } else {
    const ParameterType& type = parameters_->of(key_);
    const std::string_view bare = without_blanks(value_);
    auto word = std::ranges::find(type.words, value_);
    if (word == type.words.end() && (type.kinds & ParameterType::kString) == 0) {
      word = std::ranges::find(type.words, bare, without_blanks);
    }
    write_key(out);
    if (const std::optional<std::string> json = word == type.words.end() ? typed_value(bare, type) : std::nullopt) {
      out += *json;
    } else {
      out += '"';
      append_escaped(word != type.words.end() ? std::string_view(*word) : value_, out);
      out += '"';
    }
  }
  value_.clear();
  state_ = State::kBetween;
}

void XmlArguments::write_key(std::string& out) {
  out += has_members_ ? ", \"" : "{\"";
  append_escaped(key_, out);
  out += "\": ";
  has_members_ = true;
}

void XmlArguments::end(std::string& out) {
  out += has_members_ ? "}" : "{}";
  state_ = State::kWhole;
}

}  // namespace unspool
