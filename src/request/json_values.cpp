#include "request/json_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace unspool {
namespace {

[[noreturn]] void refuse_value(std::string_view name, std::string_view expected, const Json& value) {
  refuse_param(std::string(name), "{} must be {}, not {}", name, expected, quote_value(value));
}

// Tables and spreadsheets write 16 as 16.0.
bool is_int(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) <= std::numeric_limits<int>::max();
}

bool is_ids(const Json& value) { return value.is_array() && std::all_of(value.begin(), value.end(), is_int); }

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  return parsed.ec == std::errc{} && parsed.ptr == end && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

// A word that is neither JSON nor a number such as ".5" stays a string, which its field may then refuse by name.
Json word_to_json(const std::string& word) {
  try {
    return parse_json(word, "flag");
  } catch (const InputError&) {
    const auto number = parse_number<double>(word.starts_with('+') ? word.substr(1) : word);
    return number ? Json(*number) : Json(word);
  }
}

// Each word is text, an array of ids, an array of both kinds, or null for nothing.
Json join_bad_words(std::span<const std::string> words) {
  Json list;
  for (const std::string& word : words) {
    const Json value = word_to_json(word);
    if (value.is_null()) continue;
    if (list.is_null()) list = Json::array();
    if (!value.is_array()) {
      list.push_back(word);
    } else if (!value.empty() && is_ids(value)) {
      list.push_back(value);
    } else {
      list.insert(list.end(), value.begin(), value.end());
    }
  }
  return list;
}

// Each word is an id, ids with commas between them, an array of ids, or null for nothing.
Json join_ids(std::span<const std::string> words) {
  Json ids;
  for (const std::string& word : words) {
    Json value = word_to_json(word);
    if (value.is_null()) continue;
    if (!value.is_array()) value = word_to_json('[' + word + ']');
    if (!value.is_array()) return word;
    if (ids.is_null()) ids = Json::array();
    ids.insert(ids.end(), value.begin(), value.end());
  }
  return ids;
}

// Each word is ID=BIAS or an object.
Json join_biases(std::string_view name, std::span<const std::string> words) {
  Json biases = Json::object();
  for (const std::string& word : words) {
    if (const Json value = word_to_json(word); value.is_object()) {
      biases.update(value);
    } else if (const std::size_t sign = word.find('='); sign != std::string::npos) {
      biases[word.substr(0, sign)] = word_to_json(word.substr(sign + 1));
    } else {
      refuse_value(name, R"(ID=BIAS, or an object such as {"13":-5})", Json(word));
    }
  }
  return biases;
}

// Each word is NAME=TEXT, an object, or an array of objects.
Json join_files(std::string_view name, std::span<const std::string> words) {
  Json files = Json::array();
  for (const std::string& word : words) {
    if (const Json value = word_to_json(word); value.is_array()) {
      files.insert(files.end(), value.begin(), value.end());
    } else if (value.is_object()) {
      files.push_back(value);
    } else if (const std::size_t sign = word.find('='); sign != std::string::npos) {
      files.push_back(Json::object({{"name", word.substr(0, sign)}, {"text", word.substr(sign + 1)}}));
    } else {
      refuse_value(name, R"(NAME=TEXT, or an object such as {"name":"a.py","text":"x = 1"})", Json(word));
    }
  }
  return files;
}

}  // namespace

std::string quote_value(const Json& value) {
  constexpr std::size_t kLongest = 60;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

void read_value(std::string_view name, const Json& value, bool& to) {
  if (!value.is_boolean()) refuse_value(name, "true or false", value);
  to = value.get<bool>();
}

void read_value(std::string_view name, const Json& value, std::optional<bool>& to) {
  bool read = false;
  read_value(name, value, read);
  to = read;
}

void read_value(std::string_view name, const Json& value, std::string& to) {
  if (!value.is_string()) refuse_value(name, "a string", value);
  to = value.get<std::string>();
}

void read_value(std::string_view name, const Json& value, std::optional<std::string>& to) {
  read_value(name, value, to.emplace());
}

void read_value(std::string_view name, const Json& value, std::vector<ContextFile>& to) {
  constexpr std::string_view kExpected = R"(an array of objects such as {"name":"a.py","text":"x = 1"})";
  if (!value.is_array()) refuse_value(name, kExpected, value);
  to.clear();
  for (const Json& item : value) {
    if (!item.is_object() || !item.contains("text")) refuse_value(name, kExpected, item);
    ContextFile& file = to.emplace_back();
    for (auto part = item.begin(); part != item.end(); ++part) {
      const bool is_name = part.key() == "name";
      if (is_name && part.value().is_null()) continue;
      if (!part.value().is_string() || (!is_name && part.key() != "text")) refuse_value(name, kExpected, item);
      (is_name ? file.name : file.text) = part.value().get<std::string>();
    }
  }
}

void read_value(std::string_view name, const Json& value, std::optional<int>& to) {
  if (!is_int(value)) refuse_value(name, "a whole number below 2^31", value);
  to = value.get<int>();
}

void read_value(std::string_view name, const Json& value, std::optional<std::uint64_t>& to) {
  if (!value.is_number_unsigned() && !(is_int(value) && value.get<int>() >= 0)) {
    refuse_value(name, "a whole number from 0 to 2^64 - 1", value);
  }
  to = value.get<std::uint64_t>();
}

void read_value(std::string_view name, const Json& value, std::optional<double>& to) {
  if (!value.is_number()) refuse_value(name, "a number", value);
  to = value.get<double>();
}

void read_value(std::string_view name, const Json& value, std::optional<EarlyStopping>& to) {
  if (value.is_boolean()) {
    to = value.get<bool>() ? EarlyStopping::kAtOnce : EarlyStopping::kHeuristic;
  } else if (value.is_string() && value.get<std::string>() == "never") {
    to = EarlyStopping::kNever;
  } else {
    refuse_value(name, R"(true, false or "never")", value);
  }
}

void read_value(std::string_view name, const Json& value, std::optional<std::vector<std::string>>& to) {
  to.emplace();
  for (const Json& item : value) {  // A single value iterates as a list of one.
    if (value.is_object() || !item.is_string()) refuse_value(name, "a string or an array of strings", value);
    to->push_back(item.get<std::string>());
  }
}

void read_value(std::string_view name, const Json& value, std::optional<std::vector<BadWord>>& to) {
  to.emplace();
  for (const Json& item : value) {
    if (value.is_object() || !(item.is_string() || is_ids(item))) {
      refuse_value(name, R"(an array of strings and arrays of token ids, such as ["word",[15,496]])", value);
    }
    read_value(name, item, to->emplace_back());
  }
}

void read_value(std::string_view name, const Json& value, std::optional<std::map<TokenId, double>>& to) {
  constexpr std::string_view kExpected = R"(an object of token ids and numbers, such as {"13":-5})";
  if (!value.is_object()) refuse_value(name, kExpected, value);
  to.emplace();
  for (auto item = value.begin(); item != value.end(); ++item) {
    const auto id = parse_number<TokenId>(item.key());
    if (!id || !item.value().is_number()) refuse_value(name, kExpected, Json::object({{item.key(), item.value()}}));
    (*to)[*id] = item.value().get<double>();
  }
}

void read_value(std::string_view name, const Json& value, std::vector<TokenId>& to) {
  to.clear();
  for (const Json& item : value) {
    if (value.is_object() || !is_int(item)) refuse_value(name, "a token id or an array of them", value);
    to.push_back(item.get<TokenId>());
  }
}

void read_value(std::string_view name, const Json& value, std::optional<std::vector<TokenId>>& to) {
  read_value(name, value, to.emplace());
}

void read_value(std::string_view name, const Json& value, Prompt& to) {
  if (value.is_string()) {
    to = value.get<std::string>();
  } else if (is_ids(value)) {
    read_value(name, value, to.emplace<std::vector<TokenId>>());
  } else {
    refuse_value(name, "a string or an array of token ids", value);
  }
}

Json value_of_words(const RequestField& field, std::span<const std::string> words) {
  switch (field.kind) {
    case RequestField::Kind::kPrompt:
    case RequestField::Kind::kText: return words[0];
    case RequestField::Kind::kFiles: return join_files(field.name, words);
    case RequestField::Kind::kStrings: return Json::array_t(words.begin(), words.end());
    case RequestField::Kind::kWords: return join_bad_words(words);
    case RequestField::Kind::kIds: return join_ids(words);
    case RequestField::Kind::kBiases: return join_biases(field.name, words);
    default: return word_to_json(words[0]);
  }
}

}  // namespace unspool
