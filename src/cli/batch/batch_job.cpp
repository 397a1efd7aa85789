#include "cli/batch/batch_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace unspool::cli {
namespace {

using namespace std::chrono_literals;

/// How soon new lines of a pipe, and results behind a slow request, are noticed.
constexpr auto kPatience = 20ms;
/// Enough requests wait in the engine to fill each of its slots this often.
constexpr std::size_t kRequestsPerSlot = 8;
/// No more is read while this much output waits for an earlier line.
constexpr std::size_t kMaxAnswerBytes = std::size_t{32} << 20;

std::string remark_on(const Result& result, bool reports_seed, std::string_view place) {
  std::vector<std::string> parts;
  if (result.truncated_tokens > 0) parts.push_back(fmt::format("{} prompt tokens cut", result.truncated_tokens));
  if (reports_seed && result.seed) parts.push_back(fmt::format("seed {}", *result.seed));
  return parts.empty() ? "" : fmt::format("{}: {}", place, fmt::join(parts, "; "));
}

}  // namespace

BatchJob::BatchJob(const Arguments& arguments)
    : flags_ask_for_beams_(arguments.request.num_beams > 1),
      input_(arguments),
      format_(arguments, input_),
      output_(arguments.output, &input_.file()),
      earlier_(arguments, input_, format_),
      first_(read_ahead({})) {
  if (arguments.resume != Resume::kNo) output_.keep(earlier_.whole_bytes());
}

std::vector<Request> BatchJob::workload() {
  std::vector<Request> requests;
  if (!input_.at_end()) return requests;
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
  progress_.emplace(shows_progress() ? input_.count() : 0, "lines");
  in_engine_.lines = std::max(in_engine_.lines, engine.info().max_batch * kRequestsPerSlot);
  if (earlier_.whole_bytes() == 0 && !format_.head().empty()) output_.write(format_.head(), false);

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
  earlier_.write_filled_lines();
  cuts_.log(engine.info().context);
  progress_->log_summary(engine.stats());
  output_.finish();
  return status_;
}

/// As many lines as are there without waiting.
std::vector<Entry> BatchJob::read_ahead(Allowance room) {
  std::vector<Entry> entries;
  for (std::size_t bytes = 0; entries.size() < room.lines && bytes < room.bytes && input_.ready();) {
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
  const bool has_other_work =
      (!answers_.empty() && answers_.front().is_ready) || (room().lines > 0 && room().bytes > 0 && input_.has_entry());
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
  std::string record = format_.blank(entry);
  bool is_random = false;
  bool fills_in = false;
  const auto record_failure = [&](const Error& error, ExitStatus status) {
    const InputError located = input_.locate(error, entry.index);
    answer = {.status = status, .remark = located.what()};
    record = format_.failure(entry, located);
    progress_->add_failure();
  };
  try {
    if (entry.error) record_failure(*entry.error, kBadInput);
    if (entry.request && task.stream) {
      const Result result = task.stream->result();
      record = format_.result(entry, *entry.request, result, engine_->info().has_tokenizer);
      answer.has_result = true;
      is_random = result.seed && !entry.request->seed;
      fills_in = task.earlier && task.earlier->may_be_failure && !format_.may_be_failure(entry, record);
      if (!task.is_kept() || fills_in) {
        const std::string place = input_.place_of(entry.index);
        answer.remark = remark_on(result, is_random && !format_.is_json(), place);
        cuts_.add(*entry.request, result, place);
        progress_->add_result(result);
      }
    }
  } catch (const InputError& error) {
    record_failure(error, kBadInput);
  } catch (const Error& error) {
    if (engine_->failed()) throw;
    record_failure(error, kFailure);
  }

  if (task.earlier) {
    const bool differs = answer.has_result && earlier_.contradicts(*task.earlier, entry, record, is_random);
    earlier_.compare(*task.earlier, entry, differs ? record_before_upgrade(task, record) : record, is_random);
    if (fills_in) earlier_.fill_in(*task.earlier, record);
  }
  if (!task.is_kept()) {
    if (format_.has_record(entry)) answer.output = record + '\n';
    progress_->add_new_line();
  }
  answer.is_ready = true;
  answer_bytes_ += answer.output.size() + answer.remark.size();
}

/// Release 0.1.0 ended a translation after 128 tokens, and truncated a prompt's prefix. Its files still resume.
std::string BatchJob::record_before_upgrade(const Task& task, std::string record) const {
  const std::optional<Request>& asked = task.entry.request;
  if (!asked || !task.earlier) return record;
  const EngineInfo& info = engine_->info();
  const bool was_shorter = info.has_encoder && !asked->max_tokens;
  if (!was_shorter && !(asked->truncate && asked->uncut_start_bytes > 0)) return record;
  Request request = *asked;
  if (was_shorter) request.max_tokens = 128;
  request.uncut_start_bytes = 0;
  try {
    return format_.result(task.entry, request, engine_->generate(request), info.has_tokenizer);
  } catch (const InputError&) {
    return record;
  }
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
    if (!answer.output.empty()) {
      earlier_.expect_own();
      output_.write(answer.output, answer.has_result);
    }
    answer_bytes_ -= answer.output.size() + answer.remark.size();
  }
}

}  // namespace unspool::cli
