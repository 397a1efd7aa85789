// Usage: chat_prompt_benchmark MODEL TEXT_FILE [CHAT_TEMPLATE]
// Prints the thread CPU time of rendering and tokenizing 100 messages with 20 tools, and then ten times as many. The
// messages are cut from the text, and come to about 30,000 tokens.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <exception>
#include <fstream>
#include <string>
#include <vector>

#include "unspool/tokenizer.h"

namespace {

constexpr int kMessageTokens = 270;
constexpr int kRepeats = 15;

double thread_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

unspool::Request conversation(const unspool::Tokenizer& tokenizer, const std::vector<unspool::TokenId>& text,
                              int scale) {
  unspool::Request request;
  std::size_t next = 0;
  for (int i = 0; i < 100 * scale; ++i) {
    std::vector<unspool::TokenId> ids(kMessageTokens);
    for (unspool::TokenId& id : ids) id = text[next++ % text.size()];
    request.messages.push_back({.role = i == 0       ? "system"
                                        : i % 2 == 1 ? "user"
                                                     : "assistant",
                                .content = tokenizer.decode(ids)});
  }
  for (int i = 0; i < 20 * scale; ++i) {
    request.tools.push_back(
        {.name = fmt::format("read_file_{}", i),
         .description = "Reads some lines of a file in the project, and gives them with their numbers.",
         .parameters = R"({"type":"object","properties":{"path":{"type":"string","description":"From the root"},)"
                       R"("first":{"type":"integer"},"count":{"type":"integer"}},"required":["path"]})"});
  }
  return request;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string text;
  if (argc >= 3) std::getline(std::ifstream(argv[2]), text, '\0');
  if (text.empty()) {
    std::fputs("usage: chat_prompt_benchmark MODEL TEXT_FILE [CHAT_TEMPLATE]\n", stderr);
    return 2;
  }
  const unspool::Tokenizer tokenizer(argv[1], {}, {}, argc > 3 ? argv[3] : "");
  for (const int scale : {1, 10}) {
    const unspool::Request request = conversation(tokenizer, tokenizer.encode(text, false), scale);
    std::size_t tokens = 0;
    std::vector<double> times(kRepeats);
    for (double& time : times) {
      const double start = thread_milliseconds();
      tokens = tokenizer.encode_prompt(request).size();
      time = thread_milliseconds() - start;
    }
    const double first = times.front();
    std::ranges::sort(times);
    fmt::print("{{\"messages\":{},\"tools\":{},\"tokens\":{},\"first_ms\":{:.1f},\"median_ms\":{:.1f}}}\n",
               request.messages.size(), request.tools.size(), tokens, first, times[kRepeats / 2]);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
