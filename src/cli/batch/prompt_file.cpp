#include "cli/batch/prompt_file.h"

#include <fmt/format.h>

#include <utility>

#include "base/fail.h"
#include "cli/formats/json_parts.h"
#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

constexpr std::size_t kMaxWholeFileBytes = std::size_t{1} << 30;

}  // namespace

PromptFile::PromptFile(const Arguments& arguments)
    : lines_(arguments.input.value_or("-")),
      format_(arguments.input_format),
      defaults_(arguments.request),
      affixes_(arguments.affixes),
      keeps_white_space_(arguments.command == Command::kTokenize && is_text(format_)) {
  if (arguments.pools()) {
    text_keys_ =
        arguments.column ? std::vector{*arguments.column} : std::vector<std::string>{"text", "prompt", "input"};
  }
  if (format_ == InputFormat::kJson || is_table(format_)) read_whole_file(arguments.column);
  if (table_ && !arguments.json) defaults_.n = 1;
}

void PromptFile::read_whole_file(const std::optional<std::string>& column) {
  WholeText whole = read_whole(file(), kMaxWholeFileBytes);
  try {
    if (is_table(format_)) {
      size_ = table_.emplace(std::move(whole), format_ == InputFormat::kTsv ? '\t' : ',', column).size();
    } else {
      json_ = std::move(whole.text);
      items_ = json_items(json_);
      size_ = std::ssize(items_);
    }
  } catch (const InputError& error) {
    refuse_param(error.param().empty() ? "input" : error.param(), "{}: {}", file().name(), error.what());
  }
  if (table_ && table_->title_rows() > 0) {
    log_line(fmt::format("{}: the header is row {}, and what is above it is left out", file().name(),
                         table_->header_number()));
  }
  if (table_ && table_->rows_without_prompt() > 0) {
    log_line(fmt::format("{}: {} of {} rows have no {}", file().name(), table_->rows_without_prompt(), table_->size(),
                         text_keys_.empty() ? "prompt, and get no result" : "text"));
  }
}

std::int64_t PromptFile::count() const {
  if (size_) return *size_;
  if (file().is_standard() || !file().is_regular()) return 0;
  std::int64_t count = 0;
  for (LineReader lines(file().name()); lines.next();) ++count;
  return count;
}

std::optional<Entry> PromptFile::next() {
  Entry entry{.index = next_index_};
  std::optional<Line> line = next_text(entry);
  if (!line) return std::nullopt;
  ++next_index_;
  if (format_ == InputFormat::kUnstated && line->text.find_first_not_of(" \t") != std::string::npos) {
    if (looks_like_json(line->text)) {
      refuse_param(
          "input_format",
          "{} starts with a request in JSON; give --input-format jsonl to run requests, or --input-format text "
          "to run each line as it stands",
          file().name());
    }
    format_ = InputFormat::kText;
  }
  entry.bytes = affixes_.prefix.size() + line->text.size() + affixes_.suffix.size() + entry.cells.size();
  try {
    entry.request = request_of(std::move(*line), entry.id);
  } catch (const InputError& error) {
    entry.error = error;
  }
  return entry;
}

std::optional<Line> PromptFile::next_text(Entry& entry) {
  if (!size_) return lines_.next();
  if (at_end()) return std::nullopt;
  Line line;
  if (std::optional<Table::Row> row = table_ ? table_->next() : std::nullopt) {
    line.text = std::move(row->prompt);
    entry.cells = std::move(row->cells);
  } else {
    const std::string_view item = items_.at(next_index_);
    line.text = item.starts_with('{')
                    ? std::string(item)
                    : fmt::format(R"({{"{}":{}}})", text_keys_.empty() ? "prompt" : text_keys_.front(), item);
  }
  line.overlong = line.text.size() > kMaxLineBytes;
  return line;
}

std::string PromptFile::place_of(std::int64_t index) const {
  if (table_) return fmt::format("row {}", table_->header_number() + index + 1);
  return fmt::format("{} {}", size_ ? "item" : "line", index + 1);
}

InputError PromptFile::locate(const Error& error, std::int64_t index) const {
  const auto* input_error = dynamic_cast<const InputError*>(&error);
  return InputError(fmt::format("{}: {}", place_of(index), error.what()),
                    input_error != nullptr ? input_error->param() : "");
}

void PromptFile::report(std::string_view message) const { log_error(fmt::format("{}: {}", file().name(), message)); }

bool PromptFile::looks_like_json(std::string_view line) const try {
  return is_json_request(line) || (!text_keys_.empty() && !find_member(line, text_keys_).empty());
} catch (const InputError&) {
  return false;
}

Prompt PromptFile::text_in(std::string_view object) const {
  const std::string_view value = find_member(object, text_keys_);
  if (!value.starts_with('"') && !value.starts_with('[')) {
    refuse_param("text", "the object has no text under \"{}\"; --column names another key",
                 fmt::join(text_keys_, "\" or \""));
  }
  return parse_request(fmt::format(R"({{"prompt":{}}})", value)).prompt;
}

std::optional<Request> PromptFile::request_of(Line line, std::string& id) const {
  if (line.overlong) refuse("the {} is longer than {} MiB", size_ ? "text" : "line", kMaxLineBytes >> 20);
  if (line.text.find_first_not_of(keeps_white_space_ ? "" : " \t") == std::string::npos) return std::nullopt;
  if (line.text.find('\0') != std::string::npos) {
    refuse("the line holds a NUL byte: the file is binary, or UTF-16 without a byte-order mark");
  }
  Request request = defaults_;
  if (is_text(format_) || table_) {
    request.prompt = std::move(line.text);
  } else {
    // A JSON array, a code fence or a comment would otherwise be blamed on some character inside it.
    if (line.text[line.text.find_first_not_of(" \t")] != '{') {
      refuse(R"(each line must be one JSON object, such as {{"prompt":"Hello"}}; --input-format json reads an array)");
    }
    id = take_id(line.text);
    if (text_keys_.empty()) {
      request = parse_request(line.text, std::move(request));
    } else {
      request.prompt = text_in(line.text);
    }
  }
  affixes_.add_to(request);
  return request;
}

}  // namespace unspool::cli
