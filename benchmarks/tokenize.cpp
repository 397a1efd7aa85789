// Usage: tokenize_benchmark TOKENIZER_JSON TEXT_FILE...
// Prints the thread CPU time of loading the tokenizer, then of encoding each file once. tokenize_speed.py drives it.

#include <fmt/core.h>

#include <cstdio>
#include <ctime>
#include <exception>
#include <span>
#include <string>

#include "base/mapped_file.h"
#include "tokenizer/tokenizer.h"

namespace {

double thread_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

void run(const char* tokenizer_file, std::span<char*> text_files) {
  double start = thread_milliseconds();
  const auto tokenizer = unspool::text::Tokenizer::from_file(tokenizer_file);
  fmt::print("{{\"load_ms\":{}}}\n", thread_milliseconds() - start);
  for (const char* path : text_files) {
    const std::string text(unspool::MappedFile(path).text());
    start = thread_milliseconds();
    const std::size_t tokens = tokenizer.encode(text).size();
    const double elapsed = thread_milliseconds() - start;
    fmt::print("{{\"tokens\":{},\"encode_ms\":{}}}\n", tokens, elapsed);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: tokenize_benchmark TOKENIZER_JSON TEXT_FILE...\n", stderr);
    return 2;
  }
  try {
    run(argv[1], std::span(argv, argc).subspan(2));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
