// A line of JSON for each text, which resumes as the lines of `generate` do.

#include <fmt/compile.h>
#include <fmt/format.h>

#include <deque>
#include <iterator>
#include <utility>

#include "cli/batch/earlier_output.h"
#include "cli/texts/text_sink.h"

namespace unspool::cli {
namespace {

class JsonLinesSink final : public TextSink {
 public:
  JsonLinesSink(const Arguments& arguments, const PromptFile& input, Output& output)
      : is_score_(arguments.command == Command::kRerank),
        format_(arguments, input),
        earlier_(arguments, input, format_),
        output_(output) {
    if (arguments.resume != Resume::kNo) output_.keep(earlier_.whole_bytes());
  }

  bool takes_blank_lines() const override { return false; }

  Turn take(const Entry& entry) override {
    std::optional<EarlierLine> line = earlier_.take(entry);
    if (line && !line->runs_again) return Turn::kKept;
    const bool is_whole = line && line->is_whole;
    running_.push_back(std::move(line));
    return is_whole ? Turn::kAgain : Turn::kNew;
  }

  bool add(const Entry& entry, const TextResult& result) override {
    const std::optional<EarlierLine> line = std::move(running_.front());
    running_.pop_front();
    const std::string record =
        result.error ? format_.failure(entry, *result.error) : format_.object(entry, json_members(result, is_score_));
    if (line) earlier_.compare(*line, entry, record, /*is_random=*/false);
    if (line && line->is_whole) {
      const bool fills_in = line->may_be_failure && !result.error;
      if (fills_in) earlier_.fill_in(*line, record);
      return fills_in;
    }
    waiting_.append(record) += '\n';
    has_result_ = has_result_ || !result.error;
    return true;
  }

  void flush() override {
    if (!waiting_.empty()) output_.write(waiting_, has_result_);
    waiting_.clear();
  }

  void finish() override {
    earlier_.expect_end();
    earlier_.write_filled_lines();
  }

 private:
  bool is_score_;
  ResultFormat format_;
  EarlierOutput earlier_;
  Output& output_;
  std::deque<std::optional<EarlierLine>> running_;
  std::string waiting_;
  bool has_result_ = false;
};

}  // namespace

/// Each number has the fewest digits that read back to its bits.
std::string json_members(const TextResult& result, bool is_score) {
  std::string json =
      result.truncated_tokens > 0 ? fmt::format(R"("truncated_tokens":{},)", result.truncated_tokens) : "";
  if (is_score) return json + fmt::format(R"("score":{})", result.values.front());
  json += R"("embedding":[)";
  for (const float value : result.values) fmt::format_to(std::back_inserter(json), FMT_COMPILE("{},"), value);
  json.back() = ']';
  return json;
}

std::unique_ptr<TextSink> json_lines_sink(const Arguments& arguments, const PromptFile& input, Output& output) {
  return std::make_unique<JsonLinesSink>(arguments, input, output);
}

}  // namespace unspool::cli
