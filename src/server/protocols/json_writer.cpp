#include "server/protocols/json_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <limits>

#include "base/utf8.h"

namespace unspool::server {
namespace {

void append_escaped(std::string& out, char byte) {
  switch (byte) {
    case '"': out += "\\\""; break;
    case '\\': out += "\\\\"; break;
    case '\n': out += "\\n"; break;
    case '\r': out += "\\r"; break;
    case '\t': out += "\\t"; break;
    default:
      if (byte >= ' ') {
        out += byte;
      } else {
        fmt::format_to(std::back_inserter(out), "\\u{:04x}", static_cast<int>(byte));
      }
  }
}

// Readers that split a stream into lines may take these for line ends, as Python's splitlines() does.
bool breaks_lines(char32_t code) { return code == 0x85 || code == 0x2028 || code == 0x2029; }

template <class Number>
std::string decimal_digits(Number number) {
  using Range = std::numeric_limits<Number>;
  const std::string digits = fmt::to_string(std::clamp(number, Range::lowest(), Range::max()));
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  follows_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  raw("\"");
  while (!text.empty()) {
    if (static_cast<unsigned char>(text.front()) < 0x80) {
      append_escaped(out_, text.front());
      text.remove_prefix(1);
      continue;
    }
    const text::Utf8Sequence sequence = text::first_sequence(text);
    if (sequence.kind != text::Utf8Sequence::Kind::kCharacter) {
      out_ += text::kReplacementCharacter;
    } else if (const char32_t code = text::first_character(text).code; breaks_lines(code)) {
      fmt::format_to(std::back_inserter(out_), "\\u{:04x}", static_cast<unsigned>(code));
    } else {
      out_ += text.substr(0, sequence.size);
    }
    text.remove_prefix(sequence.size);
  }
  out_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(float number) { return raw(decimal_digits(number)); }

JsonWriter& JsonWriter::value(double number) { return raw(decimal_digits(number)); }

JsonWriter& JsonWriter::raw(std::string_view json) {
  if (follows_value_) out_ += ',';
  out_ += json;
  follows_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  raw({&bracket, 1});
  follows_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  out_ += bracket;
  follows_value_ = true;
  return *this;
}

}  // namespace unspool::server
