#include "request/model_defaults.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "base/fail.h"
#include "request/checks.h"
#include "request/fields.h"
#include "request/json_values.h"

namespace unspool {
namespace {

const Json* find_key(const Json& file, std::string_view key) {
  const auto value = file.find(key);
  return key.empty() || value == file.end() || value->is_null() ? nullptr : &*value;
}

std::optional<TokenId> find_token(const Json& file, const Json& config, std::string_view key) {
  for (const Json* each : {&file, &config}) {
    const Json* value = find_key(*each, key);
    if (value != nullptr && value->is_number_integer()) return value->get<TokenId>();
  }
  return std::nullopt;
}

class DefaultsReader {
 public:
  DefaultsReader(const Json& file, ModelDefaults& defaults) : file_(file), defaults_(defaults) {}

  template <class T>
  void read(std::string_view key, T& to) const {
    if (const Json* value = find_key(file_, key)) read_value(key, *value, to);
  }

  void read(const Field& field) {
    const auto into = [&](const Json& value, Request& request) {
      field.access.read(field.in_model.key, value, request);
      // Files written for other engines switch top-k off with -1.
      if (request.top_k == -1) request.top_k.reset();
      check_request(request);
    };
    const auto keep = [&](const Json& value) {
      Request trial;
      into(value, trial);
      into(value, defaults_.fields);
    };
    if (!field.in_model.neutral.empty()) {
      read_or_defer(field.in_model, field.about.name, keep);
    } else if (const Json* value = find_key(file_, field.in_model.key)) {
      keep(*value);
    }
  }

  /// A value that `use` refuses becomes an obstacle.
  template <class Use>
  void read_or_defer(const ModelSetting& setting, std::string_view field, Use use) {
    const Json* value = find_key(file_, setting.key);
    if (value == nullptr) return;
    try {
      use(*value);
    } catch (const InputError& error) {
      if (is_neutral(setting, *value)) return;
      std::string flag(field);
      std::ranges::replace(flag, '_', '-');
      defaults_.obstacles.push_back(
          {field, setting.acts,
           fmt::format("{0} sets {1} to {2}, {3}{4}; to run without it, set {5} to {6} (--{7} {6})", defaults_.origin,
                       setting.key, quote_value(*value), error.param().empty() ? "" : "but ", error.what(), field,
                       setting.neutral, flag)});
    }
  }

  void read(const ModelSetting& setting) {
    const std::string_view key = setting.key;
    read_or_defer(setting, key, [&](const Json& value) {
      if (key == "suppress_tokens") {
        std::vector<TokenId> tokens;
        read_value(key, value, tokens);
        defaults_.suppress_tokens = std::move(tokens);
      } else if (key == "forced_bos_token_id" || key == "forced_eos_token_id") {
        read_value(key, value.is_array() && value.size() == 1 ? value.front() : value,
                   key == "forced_bos_token_id" ? defaults_.forced_first : defaults_.forced_last);
      } else if (key == "renormalize_logits") {
        read_value(key, value, defaults_.renormalize);
      } else {
        refuse("which is not implemented");
      }
    });
  }

 private:
  const Json& file_;
  ModelDefaults& defaults_;
};

}  // namespace

ModelDefaults read_model_defaults(const Json& file, std::string origin, const Json& config) {
  ModelDefaults defaults{.origin = std::move(origin)};
  if (!file.is_object()) refuse("{}: must hold a JSON object, not {}", defaults.origin, quote_value(file));
  DefaultsReader reader(file, defaults);
  try {
    for (const Field& field : field_table()) reader.read(field);
    reader.read("do_sample", defaults.do_sample);
    reader.read("max_length", defaults.max_length);
    reader.read("eos_token_id", defaults.end_tokens);
  } catch (const InputError& error) {
    refuse("{}: {}", defaults.origin, error.what());
  }
  reader.read_or_defer({"min_length", "0"}, "min_tokens",
                       [&](const Json& value) { read_value("min_length", value, defaults.min_length); });
  for (const ModelSetting& setting : kModelSettings) reader.read(setting);

  defaults.begin_token = find_token(file, config, "bos_token_id");
  // Gemma repeats itself without it, and the tokenizers of Gemma 4's instruction-tuned models do not add it.
  const Json* family = find_key(config, "model_type");
  defaults.needs_begin_token = family != nullptr && (*family == "gemma4" || *family == "gemma4_text");
  defaults.start_token = find_token(file, config, "decoder_start_token_id");
  if (!defaults.start_token) defaults.start_token = defaults.begin_token;
  return defaults;
}

}  // namespace unspool
