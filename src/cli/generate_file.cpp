#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/plain_text.h"
#include "cli/prompt_file.h"

namespace unspool::cli {
namespace {

/// How soon new lines of a pipe are noticed while the oldest request still runs.
constexpr std::chrono::milliseconds kPatience{20};

/// How much input may be read and not yet answered. It is far more than a batch, so that one long request does not
/// leave the engine idle while later results wait their turn.
struct Window {
  std::size_t lines = 1024;
  std::size_t bytes = std::size_t{16} << 20;
};

/// As many lines as are there without waiting.
std::vector<Entry> read_ahead(PromptFile& file, Window room) {
  std::vector<Entry> entries;
  for (std::size_t bytes = 0; entries.size() < room.lines && bytes < room.bytes && file.lines().ready();) {
    std::optional<Entry> entry = file.next();
    if (!entry) break;
    bytes += entry->bytes;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

std::vector<Request> requests_of(const std::vector<Entry>& entries) {
  std::vector<Request> requests;
  for (const Entry& entry : entries) {
    if (entry.request) requests.push_back(*entry.request);
  }
  return requests;
}

/// 0 where there is no bar to draw, or the input cannot be read twice.
std::int64_t count_lines(const File& file) {
  if (!shows_progress() || file.is_standard() || !file.is_regular()) return 0;
  std::int64_t count = 0;
  for (LineReader lines(file.name()); lines.next();) ++count;
  return count;
}

/// Keeps a window of lines in the engine, and writes their results in order.
class FileRun {
 public:
  FileRun(Engine& engine, PromptFile& file, Output& output, bool json)
      : engine_(engine), file_(file), output_(output), json_(json), total_lines_(count_lines(file.lines().file())) {
    window_.lines = std::max(window_.lines, static_cast<std::size_t>(engine.info().max_batch) * 8);
  }

  ExitStatus run(std::vector<Entry> first) {
    submit(std::move(first));
    while (!pending_.empty() || wait_for_line()) {
      submit(read_ahead(file_, {.lines = window_.lines - pending_.size(),
                                .bytes = window_.bytes - std::min(window_.bytes, pending_bytes_)}));
      const Pending& oldest = pending_.front();
      if (!oldest.stream || oldest.stream->wait_for_result(kPatience)) {
        write(oldest);
        pending_bytes_ -= oldest.entry.bytes;
        pending_.pop_front();
        ++lines_done_;
      }
      show_progress();
    }
    log_line(summary());
    return status_;
  }

 private:
  struct Pending {
    Entry entry;
    std::optional<Stream> stream;
  };

  bool wait_for_line() {
    std::optional<Entry> entry = file_.next();
    if (entry) submit({std::move(*entry)});
    return !pending_.empty();
  }

  void submit(std::vector<Entry> entries) {
    if (entries.empty()) return;
    std::vector<Stream> streams = engine_.submit(requests_of(entries));
    auto stream = streams.begin();
    for (Entry& entry : entries) {
      pending_bytes_ += entry.bytes;
      Pending& pending = pending_.emplace_back(Pending{.entry = std::move(entry)});
      if (pending.entry.request) pending.stream.emplace(std::move(*stream++));
    }
  }

  void write(const Pending& pending) {
    const std::string line = answer(pending);
    if (!json_ || !line.empty()) output_.write(line + '\n');
  }

  std::string answer(const Pending& pending) {
    const Entry& entry = pending.entry;
    if (entry.error) return failure(*entry.error, entry.index, kBadInput);
    if (!entry.request || !pending.stream) return {};
    try {
      const Result result = pending.stream->result();
      ++completed_;
      prompt_tokens_ += result.prompt_token_ids.size();
      for (const Completion& choice : result.choices) generated_tokens_ += choice.token_ids.size();
      if (json_) return to_json(result, *entry.request, entry.index);
      if (result.seed && !entry.request->seed) log_line(fmt::format("line {}: seed {}", entry.index + 1, *result.seed));
      return format_choices(result, engine_.info().has_tokenizer, '\t');
    } catch (const InputError& error) {
      return failure(error, entry.index, kBadInput);
    } catch (const Error& error) {
      if (engine_.failed()) throw;
      return failure(error, entry.index, kFailure);
    }
  }

  std::string failure(const Error& error, std::int64_t index, ExitStatus status) {
    ++failed_;
    if (status_ != kFailure) status_ = status;
    const InputError located = file_.report(error, index);
    return json_ ? to_json(located, index) : std::string();
  }

  double tokens_per_second() const { return static_cast<double>(generated_tokens_) / seconds_since(started_); }

  void show_progress() const {
    if (!shows_progress()) return;
    const double fraction =
        total_lines_ > 0 ? static_cast<double>(lines_done_) / static_cast<double>(total_lines_) : -1;
    std::string caption = fmt::to_string(lines_done_);
    if (total_lines_ > 0) caption += fmt::format("/{}", total_lines_);
    caption += fmt::format(" lines, {:.0f} tokens/s", tokens_per_second());
    if (fraction > 0) caption += fmt::format(", {:.0f} s left", seconds_since(started_) * (1 - fraction) / fraction);
    draw_progress(fraction, caption);
  }

  std::string summary() const {
    return fmt::format("{} done, {} failed; {} prompt tokens, {} generated in {:.2f} s, {:.1f} tokens/s", completed_,
                       failed_, prompt_tokens_, generated_tokens_, seconds_since(started_), tokens_per_second());
  }

  Engine& engine_;
  PromptFile& file_;
  Output& output_;
  bool json_;
  std::int64_t total_lines_;
  Window window_;
  std::deque<Pending> pending_;
  std::size_t pending_bytes_ = 0;

  ExitStatus status_ = kDone;
  std::int64_t lines_done_ = 0, completed_ = 0, failed_ = 0;
  std::size_t prompt_tokens_ = 0, generated_tokens_ = 0;
  Clock::time_point started_ = Clock::now();
};

}  // namespace

ExitStatus generate_file(const Arguments& arguments) {
  PromptFile file(arguments);
  Output output(arguments.output, &file.lines().file());
  std::vector<Entry> first = read_ahead(file, {});

  EngineOptions options = arguments.engine;
  if (file.lines().ready() && file.lines().at_end()) options.workload = requests_of(first);
  Engine engine(arguments.model, options);
  output.start();
  return FileRun(engine, file, output, arguments.json).run(std::move(first));
}

}  // namespace unspool::cli
