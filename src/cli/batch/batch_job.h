#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/batch/cut_outputs.h"
#include "cli/batch/earlier_output.h"
#include "cli/batch/progress.h"
#include "cli/batch/prompt_file.h"
#include "cli/batch/result_format.h"
#include "cli/io/output.h"

namespace unspool::cli {

/// Runs each line of a file, and writes the results in order. A request that has ended leaves only its line of output
/// behind and makes room for the next, so a slow one holds up the writing but not the engine.
class BatchJob {
 public:
  /// Opens the files, and reads the first lines.
  explicit BatchJob(const Arguments& arguments);

  /// All the requests of a short file, and none of a long one. A resumed job gives the same as a fresh one.
  std::vector<Request> workload();
  /// Whether the flags or the first lines ask for beams.
  bool starts_with_beams() const;
  ExitStatus run(Engine& engine);

 private:
  struct Allowance {
    std::size_t lines = 1024;
    std::size_t bytes = std::size_t{16} << 20;
  };

  /// What is to be said of one line, once all before it have had their turn.
  struct Answer {
    bool is_ready = false;
    bool has_result = false;
    ExitStatus status = kDone;
    /// With its newline. Empty for a line that is kept.
    std::string output;
    /// For standard error.
    std::string remark;
  };

  struct Task {
    Entry entry;
    std::optional<EarlierLine> earlier;
    std::optional<Stream> stream;
    Answer* answer = nullptr;

    bool is_kept() const { return earlier && earlier->is_whole; }
    std::size_t bytes() const { return entry.bytes + (earlier ? earlier->text.size() : 0); }
  };

  std::vector<Entry> read_ahead(Allowance room);
  Allowance room() const;
  void start(std::vector<Entry> entries);
  void collect();
  void finish(const Task& task);
  std::string record_before_upgrade(const Task& task, std::string record) const;
  void write_ready();

  bool flags_ask_for_beams_;
  PromptFile input_;
  ResultFormat format_;
  Output output_;
  EarlierOutput earlier_;
  std::vector<Entry> first_;
  Engine* engine_ = nullptr;
  std::optional<Progress> progress_;
  CutOutputs cuts_;

  Allowance in_engine_;
  std::list<Task> running_;
  std::size_t running_bytes_ = 0;
  std::deque<Answer> answers_;
  std::size_t answer_bytes_ = 0;
  Clock::time_point last_sweep_;
  ExitStatus status_ = kDone;
};

}  // namespace unspool::cli
