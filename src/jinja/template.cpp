#include "jinja/template.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/builtins/globals.h"
#include "jinja/evaluator.h"
#include "jinja/operations/json.h"
#include "jinja/syntax/parser.h"
#include "jinja/syntax/scopes.h"

namespace unspool::jinja {
namespace {

constexpr size_t kMostSourceBytes = size_t{1} << 20;
constexpr size_t kUnlimited = SIZE_MAX / 128;

size_t allowance(size_t fixed, size_t rate, size_t input_size) {
  return static_cast<size_t>(std::min<__uint128_t>(fixed + __uint128_t{rate} * input_size, kUnlimited));
}

[[noreturn]] void refuse_at(int line, const InputError& error) {
  if (line == 0) refuse("chat template: {}", error.what());
  refuse("chat template, line {}: {}", line, error.what());
}

}  // namespace

Template::Template(std::string_view source) {
  auto program = std::make_shared<Program>();
  int line = 0;
  try {
    if (source.size() > kMostSourceBytes) refuse("it has more than {} bytes", kMostSourceBytes);
    if (text::valid_prefix_size(source) != source.size()) refuse("it is not valid UTF-8");
    line = 1;
    program->tokens = tokenize(source, line);
    parse(*program, line);
    resolve_names(*program, line);
  } catch (const InputError& error) {
    refuse_at(line, error);
  }
  program_ = std::move(program);
}

Rendered Template::render(const nlohmann::ordered_json& trusted, const nlohmann::ordered_json& untrusted,
                          const Limits& limits) const {
  thread_budget = {.steps_left = kUnlimited, .most_bytes = kUnlimited};
  int line = 0;
  try {
    Globals functions(limits.now.value_or(std::time(nullptr)));
    std::vector<Value> globals;
    globals.reserve(program_->globals.size());
    size_t input_size = 0;
    for (const std::string_view name : program_->globals) {
      const std::string key(name);
      const bool is_untrusted = untrusted.contains(key);
      const nlohmann::ordered_json& variables = is_untrusted ? untrusted : trusted;
      globals.push_back(variables.contains(key) ? import_json(variables.at(key), is_untrusted, input_size)
                                                : functions.find(name));
    }
    thread_budget.steps_left = allowance(limits.steps, limits.steps_per_input_byte, input_size);
    thread_budget.most_bytes =
        thread_budget.bytes_held + allowance(limits.bytes, limits.bytes_per_input_byte, input_size);
    return Evaluator(std::move(globals), line).run(*program_);
  } catch (const InputError& error) {
    refuse_at(line, error);
  }
}

}  // namespace unspool::jinja
