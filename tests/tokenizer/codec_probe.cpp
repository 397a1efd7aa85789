// codec_probe FOLDER gives the Python tests what the command line does not show. Each line of its input is
// "decode ID...", "target HEX" or "both HEX", and the answer is a line with the text in hexadecimal, with the ids, or
// with a prompt's ids, a semicolon and their text.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <iterator>
#include <sstream>

#include "base/fail.h"
#include "tokenizer/tokenizer.h"

namespace {

using unspool::TokenId;
using unspool::text::Tokenizer;

std::string answer(const Tokenizer& tokenizer, const std::string& line) {
  std::istringstream words(line);
  std::string command;
  words >> command;
  const auto decode = [&](const std::vector<TokenId>& ids) {
    const std::string text = tokenizer.decode(ids);
    return fmt::format("{:02x}", fmt::join(std::vector<unsigned char>(text.begin(), text.end()), " "));
  };
  if (command == "decode") return decode(std::vector<TokenId>(std::istream_iterator<TokenId>(words), {}));
  std::string text;
  for (int byte = 0; words >> std::hex >> byte;) text += static_cast<char>(byte);
  if (command == "both") {
    const std::vector<TokenId> ids = tokenizer.encode(text);
    return fmt::format("{};{}", fmt::join(ids, " "), decode(ids));
  }
  return fmt::format("{}", fmt::join(tokenizer.encode(text, {.add_special_tokens = false, .target = true}), " "));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::optional<Tokenizer> tokenizer = count == 2 ? Tokenizer::from_folder(arguments[1]) : std::nullopt;
  if (!tokenizer) unspool::fail("give a folder with a tokenizer");
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(*tokenizer, line) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
