// The table of engine options. An option is a member of EngineOptions and a row here, from which its flag, its Python
// keyword and its JSON follow.

#include "engine/load/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

#include "base/byte_size.h"
#include "base/fail.h"
#include "checkpoint/config.h"
#include "request/json_values.h"
#include "unspool/options.h"

namespace unspool {
namespace {

constexpr std::string_view kSizePlaceholder = "SIZE[,SIZE...]";
constexpr std::string_view kExpertsPlaceholder = "auto|on|off|N";

struct OptionRow {
  EngineOption about;
  std::variant<std::string EngineOptions::*, bool EngineOptions::*, int EngineOptions::*, std::size_t EngineOptions::*,
               std::vector<int> EngineOptions::*>
      member;
  /// For an int.
  int most = 0;
};

constexpr auto kOptions = std::to_array<OptionRow>({
    {{"device", "auto|cpu|cuda|reference",
      "auto, cpu, cuda, cuda:N, a list such as cuda:0,cpu, or reference (a slow oracle)"},
     &EngineOptions::device},
    {{"layers", "N,N...", "How many layers each of several devices takes (default: by free memory)"},
     &EngineOptions::layers},
    {{"cpu_experts", kExpertsPlaceholder,
      "Keep experts in host memory: those that the GPU lacks room for, all, none, or those of N layers"},
     &EngineOptions::cpu_experts},
    {{"tier", "auto|simt|mma|wgmma", "The GPU kernels: auto, simt (every card), mma (tensor cores) or wgmma (Hopper)"},
     &EngineOptions::tier},
    {{"dtype", "auto|f32|f16|bf16", "The weights' format"}, &EngineOptions::dtype},
    {{"quantize", "none|fp8|int8|int4", "Round float weights as they load, for less memory and more speed"},
     &EngineOptions::quantize},
    {{"cache_dtype", "auto|fp8", "The KV cache's format; fp8 fits twice the context on a GPU, and costs quality"},
     &EngineOptions::cache_dtype},
    {{"threads", "N", "CPU threads (default: the cores that this process may use)"}, &EngineOptions::threads, 1024},
    {{"context", "N", "The most tokens in a sequence (default: the model's)"}, &EngineOptions::context, kMaxDimension},
    {{"max_batch", "N", "The most sequences at once; each beam is one (default: by device and model)"},
     &EngineOptions::max_batch,
     4096},
    {{"memory", kSizePlaceholder,
      "A cap on the GPU's memory, or without one the CPU's, such as 6GB; or one for each device"},
     &EngineOptions::memory},
    {{"step_tokens", "N", "The most tokens in a step; longer prompts go in chunks"},
     &EngineOptions::step_tokens,
     65536},
    {{"cache_tokens", "N", "A cap on the KV cache, which always holds one whole sequence"},
     &EngineOptions::cache_tokens},
    {{"prefix_cache", "on|off", "Reuse what earlier prompts computed; it changes no result (default: on)"},
     &EngineOptions::prefix_cache},
    {{"speculate", "on|off", "Check several tokens a step where text repeats; it changes no result (default: on)"},
     &EngineOptions::speculate},
    {{"draft", "MODEL", "A small model with the same tokenizer that guesses tokens; it changes no result"},
     &EngineOptions::draft},
    {{"fim_template", "TEXT", "How a prompt and its suffix are joined (default: by the model)"},
     &EngineOptions::fim_template},
    {{"chat_template", "FILE", "A Jinja file that turns messages into a prompt (default: the model's)"},
     &EngineOptions::chat_template},
    // Each command sets these for itself.
    {{"interactive", "", "For people who wait for each reply: warm up, and cut prompts into short steps"},
     &EngineOptions::interactive},
    {{"expect_beams", "", "Size the default batch and the KV cache for requests with beams"},
     &EngineOptions::expect_beams},
    {{"allow_random_weights", "", "Let the model be a bare config file, for timing a shape"},
     &EngineOptions::allow_random_weights},
    {{"task", "", "generate, embed or rerank (default: what the model's files say)"}, &EngineOptions::task},
});

const OptionRow& row_named(std::string_view name) {
  const auto* const row = std::ranges::find(kOptions, name, [](const OptionRow& each) { return each.about.name; });
  if (row == kOptions.end()) refuse_param(std::string(name), "{} is not an engine option", quote_value(Json(name)));
  return *row;
}

void read_option(const EngineOption& option, const Json& value, std::size_t& to) {
  const std::string name(option.name);
  if (value.is_string() && option.placeholder == kSizePlaceholder) {
    to = parse_bytes(name, value.get<std::string>());
  } else if (value.is_number_integer() && value >= 0) {
    to = value.get<std::size_t>();
  } else {
    refuse_param(name, "{} must be a whole number of 0 or more, not {}", name, quote_value(value));
  }
}

void read_option(const EngineOption& option, const Json& value, int& to) {
  std::optional<int> read;
  read_value(option.name, value, read);
  to = read.value_or(0);
}

/// A list may be an array, or its items with commas between them.
std::vector<Json> items_of(const Json& value) {
  if (value.is_array()) return value;
  if (!value.is_string()) return {value};
  const std::vector<std::string_view> items = split_list(value.get_ref<const std::string&>());
  return {items.begin(), items.end()};
}

void read_option(const EngineOption& option, const Json& value, std::vector<int>& to) {
  to.clear();
  for (const Json& item : items_of(value)) {
    const Json count =
        item.is_string() ? Json::parse(item.get<std::string>(), nullptr, /*allow_exceptions=*/false) : item;
    if (!count.is_number_integer() || count < 0 || count > kMaxDimension) {
      refuse_param(std::string(option.name), "{} must be whole numbers of 0 or more, such as 20,8, not {}", option.name,
                   quote_value(value));
    }
    to.push_back(count.get<int>());
  }
}

void read_option(const EngineOption& option, const Json& value, std::string& to) {
  if (option.placeholder == kExpertsPlaceholder && (value.is_boolean() || value.is_number())) {
    to = value == true ? "on" : value == false ? "off" : value.dump();
  } else {
    read_value(option.name, value, to);
  }
}

template <class T>
void read_option(const EngineOption& option, const Json& value, T& to) {
  read_value(option.name, value, to);
}

void set_option(EngineOptions& options, const OptionRow& row, const Json& value) {
  if (row.about.placeholder == kSizePlaceholder) {
    std::vector<std::size_t>& caps = options.device_memory;
    caps.clear();
    for (const Json& item : items_of(value)) read_option(row.about, item, caps.emplace_back());
    options.memory = caps.size() == 1 ? std::exchange(caps, {}).front() : 0;
    return;
  }
  std::visit([&](auto member) { read_option(row.about, value, options.*member); }, row.member);
}

Json value_of_word(const OptionRow& row, std::string_view word) {
  const auto refuse_word = [&](const char* expected) {
    refuse_param(std::string(row.about.name), "{} must be {}, not {}", row.about.flag(), expected,
                 quote_value(Json(word)));
  };
  if (std::holds_alternative<std::string EngineOptions::*>(row.member) ||
      std::holds_alternative<std::vector<int> EngineOptions::*>(row.member)) {
    return word;
  }
  if (std::holds_alternative<bool EngineOptions::*>(row.member)) {
    if (word != "on" && word != "off") refuse_word("on or off");
    return word == "on";
  }
  if (row.about.placeholder == kSizePlaceholder) {
    Json sizes = Json::array();
    for (const std::string_view size : split_list(word)) sizes.push_back(parse_bytes(row.about.flag(), size));
    return sizes;
  }
  int count = 0;
  const char* const end = word.data() + word.size();
  if (std::from_chars(word.data(), end, count).ptr != end || count < 1)
    refuse_word("a whole number from 1 to 2^31 - 1");
  return count;
}

}  // namespace

std::string EngineOption::flag() const {
  std::string text = fmt::format("--{}", name);
  std::ranges::replace(text, '_', '-');
  return text;
}

std::span<const EngineOption> engine_options() {
  static constexpr auto kAll = [] {
    std::array<EngineOption, kOptions.size()> all{};
    std::ranges::transform(kOptions, all.begin(), &OptionRow::about);
    return all;
  }();
  return kAll;
}

void set_engine_option(EngineOptions& options, std::string_view name, std::string_view word) {
  const OptionRow& row = row_named(name);
  set_option(options, row, value_of_word(row, word));
}

EngineOptions parse_engine_options(std::string_view json, EngineOptions defaults) {
  const Json object = parse_json(json, "options");
  if (!object.is_object()) refuse("the options must be a JSON object, not {}", quote_value(object));
  for (auto item = object.begin(); item != object.end(); ++item) {
    const OptionRow& row = row_named(item.key());
    if (!item.value().is_null()) set_option(defaults, row, item.value());
  }
  return defaults;
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    std::string_view item = text.substr(start, end - start);
    item.remove_prefix(std::min(item.find_first_not_of(' '), item.size()));
    items.push_back(item.substr(0, item.find_last_not_of(' ') + 1));
    start = end + 1;
  }
  return items;
}

void check_counts(const EngineOptions& options) {
  for (const OptionRow& row : kOptions) {
    const auto* const member = std::get_if<int EngineOptions::*>(&row.member);
    if (member == nullptr) continue;
    if (const int count = options.**member; count < 0 || count > row.most) {
      refuse_param(std::string(row.about.name), "{} must be between 1 and {}, not {}", row.about.name, row.most, count);
    }
  }
}

}  // namespace unspool
