#include "cli/formats/json_parts.h"

#include <fmt/format.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>

#include "base/fail.h"
#include "cli/io/whole_text.h"

namespace unspool::cli {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

/// RapidJSON finds where each value ends, and this steps over the punctuation between them.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view text) : text_(text) {}

  /// NUL at the end.
  char peek() {
    offset_ = std::min(text_.find_first_not_of(kJsonSpace, offset_), text_.size());
    return offset_ < text_.size() ? text_[offset_] : '\0';
  }

  bool skip(char mark) {
    const bool is_there = peek() == mark;
    if (is_there) ++offset_;
    return is_there;
  }

  /// Empty where it is malformed.
  std::string_view value() {
    constexpr unsigned kFlags = rapidjson::kParseStopWhenDoneFlag | rapidjson::kParseIterativeFlag |
                                rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;
    peek();
    const std::string_view rest = text_.substr(offset_);
    rapidjson::MemoryStream stream(rest.data(), rest.size());
    rapidjson::BaseReaderHandler<> ignored;
    error_ = reader_.Parse<kFlags>(stream, ignored);
    offset_ += error_.IsError() ? error_.Offset() : stream.Tell();
    return error_.IsError() ? std::string_view() : rest.substr(0, stream.Tell());
  }

  [[noreturn]] void refuse_here(std::string_view expected) const {
    const bool is_explained = error_.IsError() && error_.Code() != rapidjson::kParseErrorDocumentEmpty;
    refuse("line {}: not valid JSON: {}", line_at(text_, offset_),
           is_explained ? rapidjson::GetParseError_En(error_.Code()) : expected);
  }

 private:
  std::string_view text_;
  std::size_t offset_ = 0;
  rapidjson::Reader reader_;
  rapidjson::ParseResult error_;
};

struct JsonMembers {
  /// Each key, with its quotes, and its value.
  std::vector<std::pair<std::string_view, std::string_view>> all;
  /// Otherwise they are those before the fault.
  bool is_well_formed = false;
};

JsonMembers members_of(std::string_view object) {
  JsonMembers members;
  JsonCursor cursor(object);
  if (!cursor.skip('{')) return members;
  do {
    const std::string_view key = cursor.value();
    const std::string_view value = key.starts_with('"') && cursor.skip(':') ? cursor.value() : std::string_view();
    if (value.empty()) return members;
    members.all.emplace_back(key, value);
  } while (cursor.skip(','));
  members.is_well_formed = cursor.skip('}') && cursor.peek() == '\0';
  return members;
}

std::string without_space(std::string_view json) {
  std::string compact;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') in_string = !in_string;
    if (json[i] == '\\') compact += json[i++];
    if (in_string || kJsonSpace.find(json[i]) == std::string_view::npos) compact += json[i];
  }
  return compact;
}

bool is_spelling_of(std::string_view quoted, std::string_view text) {
  if (quoted.find('\\') == std::string_view::npos) return quoted.substr(1, quoted.size() - 2) == text;
  rapidjson::Document read;
  return read.Parse(quoted.data(), quoted.size()).IsString() &&
         std::string_view(read.GetString(), read.GetStringLength()) == text;
}

}  // namespace

std::vector<std::string_view> json_items(std::string_view text) {
  std::vector<std::string_view> items;
  JsonCursor cursor(text);
  const auto add_item = [&] {
    if (cursor.peek() == ']') cursor.refuse_here("The last item has a comma after it.");
    if (items.emplace_back(cursor.value()).empty()) cursor.refuse_here("An item is missing.");
  };
  while (cursor.peek() != '\0') {
    if (cursor.peek() == '{') {
      add_item();
    } else if (!cursor.skip('[')) {
      cursor.refuse_here(R"(The file must hold an array of strings or of requests, such as [{"prompt":"Hello"}].)");
    } else if (!cursor.skip(']')) {
      do add_item();
      while (cursor.skip(','));
      if (!cursor.skip(']')) cursor.refuse_here("A comma or the array's closing bracket is missing.");
    }
  }
  return items;
}

bool is_json_request(std::string_view text) {
  const JsonMembers members = members_of(text);
  return members.is_well_formed && std::ranges::any_of(members.all, [](const auto& member) {
           return member.first == R"("prompt")" || member.first == R"("messages")";
         });
}

std::string_view find_member(std::string_view object, std::span<const std::string> keys) {
  const JsonMembers members = members_of(object);
  if (!members.is_well_formed && without_space(object) != "{}") refuse("not a valid JSON object");
  for (const std::string& wanted : keys) {
    for (const auto& [key, value] : members.all) {
      if (is_spelling_of(key, wanted)) return value;
    }
  }
  return {};
}

std::string take_id(std::string& object) {
  constexpr std::string_view kKey = R"("id")";
  if (object.find(kKey) == std::string::npos) return {};
  const JsonMembers members = members_of(object);
  std::string id;
  std::vector<std::string> others;
  for (const auto& [key, value] : members.all) {
    if (key == kKey) {
      id = without_space(value);
    } else {
      others.push_back(fmt::format("{}:{}", key, value));
    }
  }
  if (members.is_well_formed) object = fmt::format("{{{}}}", fmt::join(others, ","));
  return id;
}

}  // namespace unspool::cli
