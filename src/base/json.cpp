#include "base/json.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/byte_size.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace unspool {
namespace {

// The library has no limit on nesting, and copying or printing a document recurses. So the depth is checked first.
void check_depth(std::string_view text, std::string_view origin) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) refuse("{}: JSON is nested more than {} deep", origin, kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

// The library quotes the input that it stopped at, which may be long, and need not be UTF-8.
std::string reason_of(const Json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  return std::string(reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
}

void check_size(std::string_view text, std::string_view origin) {
  if (text.size() > kMaxJsonBytes) {
    refuse("{}: {} of JSON is over the limit of {} MiB", origin, format_bytes(text.size()), kMaxJsonBytes >> 20);
  }
}

/// The string or the run of other text that `text` starts with.
std::string_view first_lexeme(std::string_view text) {
  if (!text.starts_with('"')) return text.substr(0, std::max<std::size_t>(text.find_first_of("\"[]{}:, \t\r\n"), 1));
  std::size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end + 1);
}

bool is_number_of_python_alone(std::string_view word) {
  if (word == "NaN") return true;
  if (word.starts_with('-')) word.remove_prefix(1);
  return word == "Infinity" || (word.size() > std::numeric_limits<double>::max_exponent10 &&
                                word.find_first_not_of("0123456789") == std::string_view::npos);
}

/// The library's own parser looks for each key among all before it, which would let one large object take minutes.
class OrderedBuilder {
 public:
  explicit OrderedBuilder(std::string_view origin) : origin_(origin) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool key(std::string& name) {
    keys_.push_back(std::move(name));
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    starts_.push_back(values_.size());
    return true;
  }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return add(take_members()); }
  bool end_object() {
    OrderedJson::array_t values = take_members();
    const std::size_t first_key = keys_.size() - values.size();
    OrderedJson object = OrderedJson::object();
    auto& members = static_cast<OrderedJson::object_t::Container&>(object.get_ref<OrderedJson::object_t&>());
    members.reserve(values.size());
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto [place, is_new] = places.try_emplace(keys_[first_key + i], members.size());
      if (is_new) members.emplace_back(keys_[first_key + i], nullptr);
      members[place->second].second = std::move(values[i]);
    }
    keys_.resize(first_key);
    return add(std::move(object));
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) const {
    refuse("{}: not valid JSON: {}", origin_, reason_of(error));
  }

  OrderedJson take() { return std::move(values_.front()); }

 private:
  bool add(OrderedJson value) {
    values_.push_back(std::move(value));
    return true;
  }
  OrderedJson::array_t take_members() {
    const auto first = values_.begin() + static_cast<std::ptrdiff_t>(starts_.back());
    OrderedJson::array_t members(std::make_move_iterator(first), std::make_move_iterator(values_.end()));
    values_.erase(first, values_.end());
    starts_.pop_back();
    return members;
  }

  std::string_view origin_;
  /// The members so far of all that is open, and where each open array or object starts among them.
  std::vector<OrderedJson> values_;
  std::vector<std::string> keys_;
  std::vector<std::size_t> starts_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  check_size(text, origin);
  check_depth(text, origin);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse("{}: not valid JSON: {}", origin, reason_of(error));
  }
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view origin) {
  check_size(text, origin);
  check_depth(text, origin);
  OrderedBuilder builder(origin);
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string without_lone_surrogates(std::string_view json) {
  constexpr std::size_t kEscape = 6;
  std::string mended(json);
  const auto is_half = [&](std::size_t at, std::string_view second_digits) {
    const std::string_view escape = json.substr(std::min(at, json.size()), kEscape);
    return escape.size() == kEscape && (escape.starts_with("\\ud") || escape.starts_with("\\uD")) &&
           second_digits.find(escape[3]) != std::string_view::npos;
  };
  for (std::size_t at = json.find('\\'); at != std::string_view::npos; at = json.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + kEscape, "cdefCDEF")) {
      at += kEscape;
    } else if (is_half(at, "89abcdefABCDEF")) {
      mended.replace(at, kEscape, "\\ufffd");
    }
  }
  return mended;
}

std::string read_json_text(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view rest = file.text();
  check_size(rest, path.string());
  std::string text;
  while (!rest.empty()) {
    const std::string_view lexeme = first_lexeme(rest);
    const std::string_view quote = is_number_of_python_alone(lexeme) ? "\"" : "";
    text.append(quote).append(lexeme).append(quote);
    rest.remove_prefix(lexeme.size());
  }
  return without_lone_surrogates(text);
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_json_text(path), path.string()); }

}  // namespace unspool
