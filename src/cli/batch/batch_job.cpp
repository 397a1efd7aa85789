#include "cli/batch/batch_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "cli/io/plain_text.h"

namespace unspool::cli {
namespace {

using namespace std::chrono_literals;

/// How soon new lines of a pipe, and results behind a slow request, are noticed.
constexpr auto kPatience = 20ms;
/// Enough requests wait in the engine to fill each of its slots this often.
constexpr std::size_t kRequestsPerSlot = 8;
/// No more is read while this much output waits for an earlier line.
constexpr std::size_t kMaxAnswerBytes = std::size_t{32} << 20;

std::string remark_on(const Result& result, bool reports_seed, std::int64_t index) {
  std::vector<std::string> parts;
  if (result.truncated_tokens > 0) parts.push_back(fmt::format("{} prompt tokens cut", result.truncated_tokens));
  if (reports_seed && result.seed) parts.push_back(fmt::format("seed {}", *result.seed));
  return parts.empty() ? "" : fmt::format("line {}: {}", index + 1, fmt::join(parts, "; "));
}

}  // namespace

BatchJob::BatchJob(const Arguments& arguments)
    : json_(arguments.json),
      flags_ask_for_beams_(arguments.request.num_beams > 1),
      input_(arguments),
      output_(arguments.output, &input_.lines().file()),
      earlier_(arguments),
      first_(read_ahead({})) {
  output_.keep(earlier_.whole_bytes());
}

std::vector<Request> BatchJob::workload() {
  std::vector<Request> requests;
  if (!input_.lines().ready() || !input_.lines().at_end()) return requests;
  for (const Entry& entry : first_) {
    if (entry.request) requests.push_back(*entry.request);
  }
  return requests;
}

bool BatchJob::starts_with_beams() const {
  return flags_ask_for_beams_ ||
         std::ranges::any_of(first_, [](const Entry& entry) { return entry.request && entry.request->num_beams > 1; });
}

ExitStatus BatchJob::run(Engine& engine) {
  engine_ = &engine;
  progress_.emplace(input_.lines().file());
  in_engine_.lines = std::max(in_engine_.lines, engine.info().max_batch * kRequestsPerSlot);
  if (earlier_.is_empty()) output_.start();

  start(std::move(first_));
  for (;;) {
    write_ready();
    progress_->show_progress();
    if (answers_.empty()) {
      std::optional<Entry> entry = input_.next();
      if (!entry) break;
      start({std::move(*entry)});
    }
    start(read_ahead(room()));
    collect();
  }
  earlier_.expect_end();
  progress_->log_summary(engine.stats());
  return status_;
}

/// As many lines as are there without waiting.
std::vector<Entry> BatchJob::read_ahead(Allowance room) {
  std::vector<Entry> entries;
  for (std::size_t bytes = 0; entries.size() < room.lines && bytes < room.bytes && input_.lines().ready();) {
    std::optional<Entry> entry = input_.next();
    if (!entry) break;
    bytes += entry->bytes;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

BatchJob::Allowance BatchJob::room() const {
  if (answer_bytes_ + answers_.size() * sizeof(Answer) >= kMaxAnswerBytes) return {.lines = 0};
  return {.lines = in_engine_.lines - running_.size(),
          .bytes = in_engine_.bytes - std::min(in_engine_.bytes, running_bytes_)};
}

void BatchJob::start(std::vector<Entry> entries) {
  std::list<Task> tasks;
  std::vector<Request> requests;
  for (Entry& entry : entries) {
    std::optional<EarlierLine> earlier = earlier_.take(entry);
    if (earlier && earlier->is_whole) progress_->add_kept_line();
    if (earlier && !earlier->runs_again) continue;
    Task task{.entry = std::move(entry), .earlier = std::move(earlier), .answer = &answers_.emplace_back()};
    if (std::optional<Request>& request = task.entry.request) {
      if (task.earlier && !request->seed) request->seed = task.earlier->seed;
      requests.push_back(*request);
      running_bytes_ += task.bytes();
      tasks.push_back(std::move(task));
    } else {
      finish(task);
    }
  }
  if (tasks.empty()) return;
  std::vector<Stream> streams = engine_->submit(requests);
  auto stream = streams.begin();
  for (Task& task : tasks) task.stream.emplace(std::move(*stream++));
  running_.splice(running_.end(), tasks);
}

/// Takes the results at the front, and now and then those further back. The engine starts requests in order, so none
/// has ended behind a whole batch of unfinished ones.
void BatchJob::collect() {
  const bool sweeps = Clock::now() - last_sweep_ >= kPatience;
  if (sweeps) last_sweep_ = Clock::now();
  const bool has_other_work = (!answers_.empty() && answers_.front().is_ready) ||
                              (room().lines > 0 && room().bytes > 0 && input_.lines().has_line());
  auto patience = has_other_work ? 0ms : kPatience;
  int unfinished = 0;
  for (auto task = running_.begin();
       task != running_.end() && unfinished <= (sweeps ? engine_->info().max_batch : 0);) {
    if (task->stream->wait_for_result(std::exchange(patience, 0ms))) {
      finish(*task);
      running_bytes_ -= task->bytes();
      task = running_.erase(task);
    } else {
      ++unfinished;
      ++task;
    }
  }
}

void BatchJob::finish(const Task& task) {
  const Entry& entry = task.entry;
  Answer& answer = *task.answer;
  std::string line;
  bool is_random = false;
  const auto record_failure = [&](const Error& error, ExitStatus status) {
    const InputError located = PromptFile::locate(error, entry.index);
    answer = {.status = status, .remark = located.what()};
    if (json_) line = to_json(located, entry.index);
    progress_->add_failure();
  };
  try {
    if (entry.error) record_failure(*entry.error, kBadInput);
    if (entry.request && task.stream) {
      const Result result = task.stream->result();
      line = json_ ? to_json(result, *entry.request, entry.index)
                   : format_choices(result, engine_->info().has_tokenizer, '\t');
      is_random = result.seed && !entry.request->seed;
      if (!task.is_kept()) {
        answer.remark = remark_on(result, is_random && !json_, entry.index);
        progress_->add_result(result);
      }
    }
  } catch (const InputError& error) {
    record_failure(error, kBadInput);
  } catch (const Error& error) {
    if (engine_->failed()) throw;
    record_failure(error, kFailure);
  }

  if (task.earlier) earlier_.compare(*task.earlier, line, is_random, entry.index);
  if (!task.is_kept()) {
    if (!json_ || !entry.is_blank()) answer.output = line + '\n';
    progress_->add_new_line();
  }
  answer.is_ready = true;
  answer_bytes_ += answer.output.size() + answer.remark.size();
}

/// Checks of earlier lines take their turn like results, so nothing is written until all have passed.
void BatchJob::write_ready() {
  for (; !answers_.empty() && answers_.front().is_ready; answers_.pop_front()) {
    const Answer& answer = answers_.front();
    if (answer.status != kDone) {
      input_.report(answer.remark);
      if (status_ != kFailure) status_ = answer.status;
    } else if (!answer.remark.empty()) {
      log_line(answer.remark);
    }
    if (!answer.output.empty()) output_.write(answer.output);
    answer_bytes_ -= answer.output.size() + answer.remark.size();
  }
}

}  // namespace unspool::cli
