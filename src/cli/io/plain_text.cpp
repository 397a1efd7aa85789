#include "cli/io/plain_text.h"

#include <fmt/format.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

namespace unspool::cli {
namespace {

std::string escape(std::string_view text, bool tabs_too) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '\\': escaped += "\\\\"; break;
      case '\n': escaped += "\\n"; break;
      case '\r': escaped += "\\r"; break;
      case '\t': escaped += tabs_too ? "\\t" : "\t"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

}  // namespace

std::string format_ids(std::span<const TokenId> ids) { return fmt::format("[{}]", fmt::join(ids, ",")); }

std::string format_calls(const Completion& choice) {
  std::string lines;
  for (const ToolCall& call : choice.tool_calls) {
    rapidjson::StringBuffer name;
    rapidjson::Writer<rapidjson::StringBuffer> writer(name);
    writer.String(call.name.data(), static_cast<rapidjson::SizeType>(call.name.size()));
    std::string arguments = call.arguments;
    std::erase_if(arguments, [](char c) { return c == '\n' || c == '\r'; });
    lines += fmt::format(R"({}{{"name":{},"arguments":{}}})", lines.empty() ? "" : "\n", name.GetString(), arguments);
  }
  return lines;
}

std::string format_reply(const Completion& choice) {
  return choice.text + (choice.text.empty() || choice.tool_calls.empty() ? "" : "\n") + format_calls(choice);
}

std::string format_choices(const Result& result, bool has_tokenizer, char separator) {
  const bool tabs_separate = separator == '\t' && result.choices.size() > 1;
  std::string line;
  for (const Completion& choice : result.choices) {
    if (&choice != &result.choices.front()) line += separator;
    line += has_tokenizer ? escape(format_reply(choice), tabs_separate) : format_ids(choice.token_ids);
  }
  return line;
}

}  // namespace unspool::cli
