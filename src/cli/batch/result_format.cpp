#include "cli/batch/result_format.h"

#include "base/fail.h"
#include "cli/io/plain_text.h"

namespace unspool::cli {
namespace {

std::string id_member(const Entry& entry) { return entry.id.empty() ? "" : fmt::format(R"("id":{},)", entry.id); }

}  // namespace

ResultFormat::ResultFormat(const Arguments& arguments, const PromptFile& input)
    : is_json_(arguments.json), is_table_(input.table() && !is_json_) {
  if (!is_table_) return;
  if (arguments.request.n > 1) refuse_param("n", "a table has one cell for a row's result; --n needs --json");
  head_ = input.table()->head(arguments.output_column);
  if (input.table()->line_ending().starts_with('\r')) record_end_ = "\r";
}

std::string ResultFormat::start(const Entry& entry) const {
  return is_json_ ? fmt::format(R"({{"index":{},)", entry.index) : entry.cells;
}

std::string ResultFormat::result(const Entry& entry, const Request& request, const Result& result,
                                 bool has_tokenizer) const {
  if (is_json_) return with_id(entry, to_json(result, request, entry.index));
  if (is_table_) return entry.cells + text_cell(format_reply(result.choices.front())) + record_end_;
  return format_choices(result, has_tokenizer, '\t');
}

std::string ResultFormat::object(const Entry& entry, std::string_view members) const {
  return fmt::format("{}{}{}}}", start(entry), id_member(entry), members);
}

std::string ResultFormat::failure(const Entry& entry, const Error& error) const {
  return is_json_ ? with_id(entry, to_json(error, entry.index)) : blank(entry);
}

std::string ResultFormat::blank(const Entry& entry) const { return entry.cells + record_end_; }

bool ResultFormat::may_be_failure(const Entry& entry, std::string_view record) const {
  if (!is_json_) return record == blank(entry);
  if (!record.starts_with(start(entry))) return false;
  record.remove_prefix(start(entry).size());
  if (record.starts_with(id_member(entry))) record.remove_prefix(id_member(entry).size());
  return record.starts_with(R"("error")");
}

std::string ResultFormat::with_id(const Entry& entry, std::string json) const {
  return json.insert(start(entry).size(), id_member(entry));
}

}  // namespace unspool::cli
