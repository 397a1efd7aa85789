// libFuzzer's entry points. --reader=NAME chooses the reader; libFuzzer passes over flags with two dashes.
#include <cstddef>
#include <cstdint>
#include <span>

#include "fuzz/readers.h"

namespace {

unspool::fuzz::Reader chosen_reader = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  constexpr std::string_view kFlag = "--reader=";
  std::string_view name;
  for (const std::string_view word : std::span(*argv, *argc)) {
    if (word.starts_with(kFlag)) name = word.substr(kFlag.size());
  }
  chosen_reader = unspool::fuzz::find_reader(name);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen_reader({reinterpret_cast<const char*>(data), size});
  return 0;
}
