// fuzz_mutate READER COUNT FILE...
// Gives the reader each file, and then COUNT seeded mutations of them. Prints how many of the files it accepted, and
// how many of the mutations. It needs no libFuzzer, so every build runs it.
#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "fuzz/readers.h"

namespace {

class Mutator {
 public:
  std::string mutate(std::string file) {
    for (std::size_t changes = 1 + below(3); changes > 0 && !file.empty(); --changes) change(file);
    return file;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  void change(std::string& file) {
    const std::size_t at = below(file.size());
    const std::size_t width = std::min(std::size_t{1} << below(4), file.size() - at);
    const std::string piece = file.substr(below(file.size()), width);
    switch (below(10)) {
      case 0: file.resize(at); break;
      case 1: file.erase(at, width); break;
      case 2: file.insert(at, piece); break;
      case 3: file.replace(at, piece.size(), piece); break;
      case 4: file.replace(at, width, width, '\0'); break;
      case 5: file.replace(at, width, width, '\xff'); break;
      case 6: ++file[at]; break;
      case 7: --file[at]; break;
      default: file[at] = static_cast<char>(random_());
    }
  }

  std::mt19937_64 random_{1};
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const unspool::fuzz::Reader reader = unspool::fuzz::find_reader(argv[1]);
  // In an allocation of its exact size, so that ASan sees a read one byte beyond it.
  const auto accepts = [reader](const std::string& file) {
    const std::vector<char> exact(file.begin(), file.end());
    return reader({exact.data(), exact.size()});
  };
  std::vector<std::string> files;
  for (int i = 3; i < argc; ++i) files.emplace_back(unspool::MappedFile(argv[i]).text());

  Mutator mutator;
  int accepted = 0;
  for (std::size_t i = 0; i < std::stoul(argv[2]); ++i) accepted += accepts(mutator.mutate(files[i % files.size()]));
  fmt::print("{} {}\n", std::ranges::count_if(files, accepts), accepted);
}
