#pragma once

// How each family of models writes its reasoning and its calls. The parser (decoding/reply) and the grammar
// (reply_grammar.h) both follow these descriptions, so they agree on where a call begins and ends.
//
// A pattern stands for itself, but for three characters:
//   ~  up to kLongestGap bytes of whitespace
//   @  the name of one of the request's tools
//   #  an id that the model makes up, of kShortIdSize letters and digits

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace unspool {

inline constexpr std::size_t kLongestGap = 24;
inline constexpr std::size_t kShortIdSize = 9;
inline constexpr std::string_view kBlanks = " \t\r\n";

/// Any one of them will do.
using Patterns = std::vector<std::string_view>;

constexpr bool is_name_byte(char byte) {
  return static_cast<unsigned char>(byte) > ' ' && std::string_view(R"("\<>{}[])").find(byte) == std::string_view::npos;
}

struct ReasoningFormat {
  /// Both are empty for a model that does not reason.
  std::string_view open = {};
  std::string_view close = {};
  /// The newlines that come between `close` and the answer.
  std::string_view gap = {};
  /// The model may start a new line before `open`.
  bool follows_newline = false;
  /// Only the vocabulary has the markers, so the model may never have learnt them.
  bool is_doubtful = false;
};

/// For a reply that is a series of messages, each with a header. They end as the reasoning does.
struct HeaderFormat {
  /// Comes before each message but the first. Empty where replies have no headers.
  std::string_view next = {};
  Patterns answer = {};
  /// Of text that comes before a call.
  std::string_view preamble = {};
};

enum class ArgumentStyle : std::uint8_t { kJson, kGemma, kQwenXml, kGlmXml };

/// A call is: opener, before_name, the name, after_name, the arguments, tail.
struct CallFormat {
  /// Without patterns. Once the model has written one, a call must follow. None where the format is unknown.
  Patterns openers = {};
  /// The opener may be left out. Then a call has begun only at the first ~ after the name.
  bool opener_is_optional = false;
  /// Not empty where one opener starts a list of calls.
  std::string_view list_open = {};
  std::string_view list_separator = {};
  std::string_view list_close = {};
  Patterns before_name = {""};
  Patterns after_name = {""};
  ArgumentStyle style = ArgumentStyle::kJson;
  Patterns tail = {""};
  bool one_call = false;
  /// The template refuses ids of any size but kShortIdSize.
  bool short_ids = false;
};

struct ReplyFormat {
  ReasoningFormat reasoning = {};
  HeaderFormat headers = {};
  CallFormat calls = {};
  /// The parts of all that which a vocabulary may have as special tokens.
  std::vector<std::string_view> reasoning_markers = {};
  std::vector<std::string_view> call_markers = {};
  /// Tokens with which the model hands over to a tool.
  std::vector<std::string_view> enders = {};
};

/// Looks for each format's markers in a chat template's source and, where that does not tell, in the vocabulary.
ReplyFormat recognise_format(std::string_view source, const text::Tokenizer& tokenizer);

}  // namespace unspool
