#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace unspool {

/// Copies one JSON value as it arrives, so that close() can always make valid JSON of what has been written. A key, a
/// number or an escape is held back until it is whole.
class JsonStream {
 public:
  /// Gemma's has keys without quotes, and strings between <|"|> that know no escapes.
  enum class Dialect : std::uint8_t { kJson, kGemma };

  /// Anything but an object breaks it, and close() then writes an empty one.
  static JsonStream for_object(Dialect dialect);

  /// Returns how much of `text` it took, which is all of it unless the value ends or breaks there.
  std::size_t push(std::string_view text, std::string& out);
  /// Ends a value that is cut or broken.
  void close(std::string& out);

  bool is_whole() const { return state_ == State::kWhole; }
  bool is_broken() const { return state_ == State::kBroken; }
  /// Whether it made a string of a word that is no JSON.
  bool has_quoted() const { return has_quoted_; }

 private:
  enum class State : std::uint8_t {
    kValue,
    kKey,
    kBareKey,
    kColon,
    kAfterValue,
    kString,
    kRawOpening,
    kRawString,
    kWord,
    kWhole,
    kBroken
  };

  /// Each returns false where the byte is not taken.
  bool take(char byte, std::string& out);
  bool take_value(char byte, std::string& out);
  bool take_key(char byte, std::string& out);
  bool take_closer(char byte, std::string& out);
  void take_in_string(char byte, std::string& out);
  void take_in_raw_string(char byte, std::string& out);
  void end_word(std::string& out);
  void end_value();
  void release(std::string& out);
  bool reject();

  Dialect dialect_ = Dialect::kJson;
  State state_ = State::kValue;
  /// The closing bracket of each open one.
  std::string closers_;
  /// The comma, the key and the colon of a value that has not begun.
  std::string held_;
  /// An unfinished word, escape or quote.
  std::string part_;
  bool awaits_object_ = false;
  bool in_key_ = false;
  bool has_quoted_ = false;
};

/// Appends `text` as it stands within a JSON string.
void append_escaped(std::string_view text, std::string& out);

/// What makes a whole object of the start of one that a JsonStream wrote.
std::string closing_of(std::string_view json);

}  // namespace unspool
