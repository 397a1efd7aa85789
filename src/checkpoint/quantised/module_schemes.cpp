#include "checkpoint/quantised/module_schemes.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/fail.h"
#include "base/printable.h"

namespace unspool {
namespace {

using NameTest = std::function<bool(const std::string&)>;

NameTest regex_test(const std::string& source, const std::string& origin) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                                       PCRE2_ANCHORED, &error, &offset, nullptr),
                                         pcre2_code_free);
  if (!code) refuse("{}: {} in quantization_config is not a valid pattern", origin, printable(source));
  return [=](const std::string& dotted) {
    const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!data) throw std::bad_alloc();
    const int status = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(dotted.data() + 1), dotted.size() - 2, 0, 0,
                                   data.get(), nullptr);
    if (status < PCRE2_ERROR_NOMATCH) {
      refuse("{}: the pattern {} in quantization_config takes too long", origin, printable(source));
    }
    return status >= 0;
  };
}

NameTest name_test(const std::string& modules, const std::string& origin) {
  if (modules.starts_with("re:")) return regex_test(modules.substr(3), origin);
  const std::string parts = "." + modules + (modules.ends_with('.') ? "" : ".");
  if (parts.find('*') == std::string::npos) {
    return [parts](const std::string& dotted) { return dotted.find(parts) != std::string::npos; };
  }
  return
      [glob = "*" + parts + "*"](const std::string& dotted) { return fnmatch(glob.c_str(), dotted.c_str(), 0) == 0; };
}

}  // namespace

ModuleSchemes::ModuleSchemes(const QuantisationConfig& config) {
  rules_.reserve(config.rules.size());
  for (const QuantisationConfig::Rule& rule : config.rules) {
    rules_.push_back({name_test(rule.modules, config.origin), rule.scheme});
  }
}

std::optional<Scheme> ModuleSchemes::of(const std::string& tensor) const {
  if (rules_.empty()) return std::nullopt;
  const std::string module = tensor.substr(0, tensor.rfind(".weight"));
  std::vector<std::string> names = {"." + module + "."};
  // What a multimodal config calls the same module.
  if (constexpr std::string_view kBody = "model."; module.starts_with(kBody)) {
    names.push_back(".language_model." + module + ".");
    names.push_back(".model.language_model." + module.substr(kBody.size()) + ".");
  }
  for (const Rule& rule : rules_) {
    if (std::ranges::any_of(names, std::cref(rule.matches))) return rule.scheme;
  }
  return std::nullopt;
}

}  // namespace unspool
