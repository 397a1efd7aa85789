// One array, with a row for each text. Its header counts the rows that are written, so an interrupted file loads too.

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>

#include "base/fail.h"
#include "cli/terminal/console.h"
#include "cli/texts/npy.h"
#include "cli/texts/text_sink.h"

namespace unspool::cli {
namespace {

class NpySink final : public TextSink {
 public:
  NpySink(const Arguments& arguments, const PromptFile& input, Output& output, int width)
      : path_(arguments.output),
        input_(input),
        output_(output),
        width_(width),
        compares_(arguments.resume == Resume::kChecked) {
    const bool has_header = arguments.resume != Resume::kNo && open_earlier();
    if (arguments.resume != Resume::kNo) output_.keep(has_header ? offset_of(earlier_rows_) : 0);
    if (!has_header) waiting_ = npy_header(0, width_);
    rows_ = earlier_rows_;
  }

  bool takes_blank_lines() const override { return true; }

  Turn take(const Entry& entry) override {
    if (taken_ >= earlier_rows_) return Turn::kNew;
    EarlierRow row{taken_++, std::vector<float>(width_)};
    if (!earlier_.read(reinterpret_cast<char*>(row.values.data()), static_cast<std::streamsize>(row_bytes()))) {
      fail("cannot read {} to its end", path_);
    }
    // The 1st, 2nd, 4th, 8th result and so on are checked, and the last few.
    constexpr std::int64_t kLastRowsChecked = 4;
    const bool is_check = !row.has_failed() && compares_ &&
                          (std::has_single_bit(++earlier_results_) || earlier_rows_ - taken_ < kLastRowsChecked);
    if (!is_check && !row.has_failed() && !entry.error) return Turn::kKept;
    running_.push_back(std::move(row));
    return Turn::kAgain;
  }

  bool add(const Entry& entry, const TextResult& result) override {
    if (!running_.empty()) return settle_earlier(entry, result);
    if (result.error) {
      waiting_ += npy_bytes(std::vector(width_, std::numeric_limits<float>::quiet_NaN()));
    } else {
      waiting_ += npy_bytes(result.values);
      has_result_ = true;
    }
    ++rows_;
    return true;
  }

  void flush() override {
    if (waiting_.empty()) return;
    output_.write(waiting_, has_result_);
    waiting_.clear();
    if (!output_.would_replace()) output_.overwrite(0, npy_header(rows_, width_));
  }

  void finish() override {
    if (taken_ < earlier_rows_) refuse_resume("it has more rows than the input has texts");
    flush();
    for (const auto& [row, bytes] : filled_) output_.overwrite(offset_of(row), bytes);
    if (!filled_.empty()) log_line(fmt::format("{} rows that had no result are filled in", filled_.size()));
    // The file may have lost rows that its header counts.
    if (earlier_rows_ > 0) output_.overwrite(0, npy_header(rows_, width_));
  }

 private:
  struct EarlierRow {
    std::int64_t index;
    std::vector<float> values;

    /// After a power cut, a file may hold zeros that were never written.
    bool has_failed() const {
      return std::isnan(values.front()) || std::ranges::all_of(values, [](float value) { return value == 0; });
    }
  };

  std::size_t row_bytes() const { return sizeof(float) * width_; }
  std::size_t offset_of(std::int64_t row) const { return kNpyHeaderBytes + row * row_bytes(); }

  /// Returns whether the file has a whole header.
  bool open_earlier() {
    earlier_.open(path_, std::ios::binary);
    if (!earlier_) refuse_param("resume", "cannot read {}: {}", path_, std::strerror(errno));
    std::string header(kNpyHeaderBytes, '\0');
    header.resize(earlier_.read(header.data(), std::ssize(header)).gcount());
    if (header.size() < kNpyHeaderBytes && npy_header(0, width_).starts_with(header)) return false;
    std::int64_t rows = 0;
    std::from_chars(header.data() + (header.find('(') + 1), header.data() + header.size(), rows);
    if (rows < 0 || header != npy_header(rows, width_)) {
      refuse_resume(fmt::format("it is no array of float32 with {} columns, as this job writes", width_));
    }
    const std::size_t bytes = std::filesystem::file_size(path_) - kNpyHeaderBytes;
    earlier_rows_ = std::min(rows, static_cast<std::int64_t>(bytes / row_bytes()));
    return true;
  }

  bool settle_earlier(const Entry& entry, const TextResult& result) {
    const EarlierRow row = std::move(running_.front());
    running_.pop_front();
    if (row.has_failed()) {
      if (!result.error) filled_[row.index] = npy_bytes(result.values);
      return !result.error;
    }
    if (compares_ && npy_bytes(row.values) != npy_bytes(result.values)) {
      refuse_resume(fmt::format(
          "input {} now gives another result, so the model, input, flags or device differ, or the file was edited "
          "(--resume-unchecked goes on regardless)",
          input_.place_of(entry.index)));
    }
    return false;
  }

  [[noreturn]] void refuse_resume(std::string_view reason) const {
    refuse_param("resume", "cannot resume {}, which is left as it was: {}", path_, reason);
  }

  std::string path_;
  const PromptFile& input_;
  Output& output_;
  int width_;
  bool compares_;
  std::ifstream earlier_;
  std::int64_t earlier_rows_ = 0;
  std::int64_t taken_ = 0;
  std::uint64_t earlier_results_ = 0;
  /// The earlier rows that run again. They come before all new ones.
  std::deque<EarlierRow> running_;
  /// They wait until all checks have passed.
  std::map<std::int64_t, std::string> filled_;
  std::int64_t rows_ = 0;
  std::string waiting_;
  bool has_result_ = false;
};

}  // namespace

std::unique_ptr<TextSink> npy_sink(const Arguments& arguments, const PromptFile& input, Output& output, int width) {
  return std::make_unique<NpySink>(arguments, input, output, width);
}

}  // namespace unspool::cli
