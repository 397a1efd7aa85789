#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <span>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/batch/cut_outputs.h"
#include "cli/batch/progress.h"
#include "cli/commands/commands.h"
#include "cli/formats/sentences.h"
#include "cli/io/output.h"

namespace unspool::cli {
namespace {

/// The engine is given this many sentences at once, and as many again before they run out.
constexpr std::size_t kSentencesAtOnce = 1024;

class Translation {
 public:
  Translation(const Arguments& arguments, Document document)
      : arguments_(arguments), document_(std::move(document)), output_(arguments.output) {}

  ExitStatus run() {
    EngineOptions options = arguments_.engine;
    if (document_.sentences.size() <= kSentencesAtOnce) options.workload = requests_from(0);
    options.expect_beams = arguments_.request.num_beams > 1;
    Engine engine(arguments_.model, options);
    Progress progress(std::ssize(document_.sentences), "sentences");
    std::deque<Stream> streams;
    for (std::size_t i = 0; i < document_.sentences.size(); ++i) {
      if (streams.size() < kSentencesAtOnce / 2) {
        for (Stream& stream : engine.submit(requests_from(i + streams.size()))) streams.push_back(std::move(stream));
      }
      add(document_.sentences[i], streams.front(), progress);
      streams.pop_front();
      progress.add_new_line();
      progress.show_progress();
    }
    text_ += document_.tail;
    // A document is of use only whole, so nothing earlier is replaced until then.
    if (!text_.empty()) output_.write(text_ + '\n', has_result_);
    cuts_.log(engine.info().context);
    progress.log_summary(engine.stats());
    output_.finish();
    return status_;
  }

 private:
  std::vector<Request> requests_from(std::size_t first) const {
    const auto rest = std::span(document_.sentences).subspan(first);
    std::vector<Request> requests;
    for (const Document::Sentence& sentence : rest.first(std::min(rest.size(), kSentencesAtOnce))) {
      Request& request = requests.emplace_back(arguments_.request);
      request.prompt = sentence.text;
      request.n = 1;
      arguments_.affixes.add_to(request);
    }
    return requests;
  }

  /// A sentence that has no translation stays as it is, so that it is not missed.
  void add(const Document::Sentence& sentence, const Stream& stream, Progress& progress) {
    const std::string place = fmt::format("line {}", sentence.line);
    std::string text;
    try {
      const Result result = stream.result();
      progress.add_result(result);
      cuts_.add(arguments_.request, result, place);
      if (result.truncated_tokens > 0)
        log_line(fmt::format("{}: {} prompt tokens cut", place, result.truncated_tokens));
      text = on_one_line(result.choices.front().text);
      if (text.empty()) log_line(place + ": the model gave no text for a sentence, which stays as it is");
      has_result_ = true;
    } catch (const InputError& error) {
      log_error(fmt::format("{}: a sentence stays as it is: {}", place, error.what()));
      progress.add_failure();
      status_ = kBadInput;
    }
    // Chinese and Japanese have no space between sentences, but their translations may need one.
    const bool needs_space =
        sentence.lead.empty() && !text_.empty() && !needs_no_space(text::last_character(text_).code);
    text_.append(needs_space ? " " : sentence.lead).append(text.empty() ? sentence.text : text);
  }

  /// The model's text must not add paragraphs.
  static std::string on_one_line(std::string text) {
    std::ranges::replace_if(
        text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    text.erase(text.find_last_not_of(' ') + 1);
    return text.erase(0, text.find_first_not_of(' '));
  }

  const Arguments& arguments_;
  Document document_;
  Output output_;
  std::string text_;
  CutOutputs cuts_;
  bool has_result_ = false;
  ExitStatus status_ = kDone;
};

}  // namespace

ExitStatus translate(const Arguments& arguments) {
  return Translation(arguments, split_sentences(arguments.document, arguments.source_language)).run();
}

}  // namespace unspool::cli
