#pragma once

#include <cstddef>
#include <ctime>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::jinja {

struct Range {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const Range&) const = default;
};

struct Rendered {
  std::string text;
  // The bytes that came from untrusted variables. The ranges are sorted, not empty, and do not touch.
  std::vector<Range> untrusted;
};

// What one rendering may spend. Work is counted and not timed, so a busy machine gives the same result. The input's
// size is the bytes of its strings, plus 32 for each value.
struct Limits {
  // A step is one expression or statement, one item visited, or 32 bytes scanned.
  size_t steps = 10'000'000;
  size_t steps_per_input_byte = 32;
  // The memory that values and the output hold at one time.
  size_t bytes = 64 << 20;
  size_t bytes_per_input_byte = 32;
  // What strftime_now() takes for the present. The default is the clock.
  std::optional<std::time_t> now;
};

struct Program;

// A Jinja template, rendered as transformers renders chat templates. Every failure is an InputError.
class Template {
 public:
  explicit Template(std::string_view source);

  // Each argument is an object of variables, or null. The strings and keys inside `untrusted` carry the mark, and a
  // name that is in both takes its value from there. Any number of threads may render at once.
  Rendered render(const nlohmann::ordered_json& trusted, const nlohmann::ordered_json& untrusted,
                  const Limits& limits = {}) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace unspool::jinja
