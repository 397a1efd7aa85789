#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "request/reply/parameter_types.h"
#include "request/reply/reply_format.h"

namespace unspool {

/// Makes a JSON object of arguments that come as tags with plain values. A string is written as it arrives, and a value
/// that may be anything else when it ends.
class XmlArguments {
 public:
  /// `parameters` outlives it.
  XmlArguments(ArgumentStyle style, const ToolParameters& parameters);

  /// Returns how much of `text` it took. The caller gives the rest again, with what follows.
  std::size_t push(std::string_view text, std::string& out);
  /// Ends arguments that are cut, of which `rest` was not taken.
  void close(std::string_view rest, std::string& out);
  /// Whether something other than an argument has come.
  bool is_whole() const { return state_ == State::kWhole; }

 private:
  enum class State : std::uint8_t { kBetween, kKey, kValue, kString, kWhole };

  struct Tags {
    std::string_view key_open;
    /// Ends the key, and is the first part of the pattern `value_open`.
    std::string_view key_close;
    std::string_view value_open;
    std::string_view value_close;
    /// A value has a newline on each side, which is no part of it.
    bool has_lines = false;
  };

  /// Each takes from the front of `text`, and returns false where it needs more.
  bool take_key_open(std::string_view& text, std::string& out);
  bool take_key(std::string_view& text);
  bool take_value(std::string_view& text, std::string& out);
  bool is_within_json_string() const;
  void add_to_value(std::string_view text, std::string& out);
  void end_value(std::string& out);
  void write_key(std::string& out);
  void end(std::string& out);

  Tags tags_;
  const ToolParameters* parameters_;
  State state_ = State::kBetween;
  std::string key_;
  /// What has not been written of the value.
  std::string value_;
  bool is_at_value_start_ = false;
  bool has_members_ = false;
};

}  // namespace unspool
