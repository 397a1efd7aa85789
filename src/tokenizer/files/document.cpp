#include "tokenizer/files/document.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/utf8.h"
#include "tokenizer/files/decimal.h"

namespace unspool::text {

/// Receives the parser's events.
class Document::Builder {
 public:
  explicit Builder(Document& document)
      : text_(document.text_), nodes_(document.nodes_), rounding_(document.rounding_) {}

  bool null() { return add(Kind::kNull); }
  bool boolean(bool value) { return add(Kind::kBoolean, value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return add(Kind::kNumber, static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Kind::kNumber, static_cast<double>(value)); }
  bool number_float(double value, const std::string& spelling) {
    return add(Kind::kNumber, rounding_ == Rounding::kNearest ? value : scale_digits(spelling).value_or(value));
  }
  bool string(std::string_view value) { return add(Kind::kString, 0, value); }
  bool key(const std::string& value) {
    text_ += value;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Kind::kObject); }
  bool start_array(std::size_t /*size*/) { return open(Kind::kArray); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool binary(const Json::binary_t& /*value*/) { return false; }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) {
    return false;
  }

 private:
  bool add(Kind kind, double number = 0, std::string_view string = {}) {
    nodes_.push_back({number, key_begin_, static_cast<std::uint32_t>(text_.size()), count() + 1, kind});
    text_ += string;
    key_begin_ = static_cast<std::uint32_t>(text_.size());
    return true;
  }
  bool open(Kind kind) {
    open_.push_back(count());
    return add(kind) && open_.size() <= kMaxJsonDepth;
  }
  bool close() {
    nodes_[open_.back()].end = count();
    open_.pop_back();
    return true;
  }
  std::uint32_t count() const { return static_cast<std::uint32_t>(nodes_.size()); }

  std::string& text_;
  std::vector<Node>& nodes_;
  Rounding rounding_;
  std::vector<std::uint32_t> open_;
  std::uint32_t key_begin_ = 0;
};

Document::Document(std::string_view json, std::string_view origin, Rounding rounding)
    : origin_(origin), rounding_(rounding) {
  Builder builder(*this);
  if (json.size() > kMaxJsonBytes || !Json::sax_parse(json.begin(), json.end(), &builder)) {
    parse_json(json, origin);  // Finds the same fault, and words it as for any other file.
    refuse("{}: not valid JSON", origin);
  }
  builder.null();  // Marks the end of the last string.
}

Document Document::read(const std::filesystem::path& path) { return {read_json_text(path), path.string()}; }

Document Document::read_lines(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view rest = file.text();
  if (rest.size() > kMaxJsonBytes) refuse("{}: larger than {} bytes", path.string(), kMaxJsonBytes);
  if (const std::size_t valid = valid_prefix_size(rest); valid < rest.size()) {
    refuse("{}: not valid UTF-8 at byte {}", path.string(), valid);
  }
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  rest = rest.substr(0, rest.find_last_not_of("\r\n") + 1);
  if (rest.empty()) refuse("{}: the file is empty", path.string());

  Document document;
  document.origin_ = path.string();
  document.is_lines_ = true;
  Builder builder(document);
  builder.start_array(0);
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    builder.string(line);
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  builder.end_array();
  builder.null();
  return document;
}

Field Document::root() const { return {this, 0}; }

std::string_view Field::key() const { return Span{node().key_begin, node().string_begin}.of(document_->text_); }

std::string_view Field::string() const {
  expect(Document::Kind::kString, "a string");
  return Span{node().string_begin, document_->nodes_[index_ + 1].key_begin}.of(document_->text_);
}

std::string_view Field::character() const {
  const std::string_view value = string();
  if (value.empty() || first_character(value).size != value.size()) refuse("must be one character");
  return value;
}

bool Field::boolean() const {
  expect(Document::Kind::kBoolean, "true or false");
  return node().number != 0;
}

double Field::number() const {
  expect(Document::Kind::kNumber, "a number");
  return node().number;
}

std::int32_t Field::integer(std::int32_t max) const {
  const double value = number();
  if (value < 0 || value > max || value != std::floor(value)) {
    refuse(fmt::format("must be a whole number from 0 to {}, not {}", max, value));
  }
  return static_cast<std::int32_t>(value);
}

Field::Children Field::elements() const {
  expect(Document::Kind::kArray, "an array");
  return children();
}

Field::Children Field::members() const {
  expect(Document::Kind::kObject, "an object");
  return children();
}

std::pair<Field, Field> Field::pair(std::string_view what) const {
  if (!is_array() || children().size() != 2) refuse(fmt::format("must be {}", what));
  const Field first = *children().begin();
  return {first, {document_, first.node().end}};
}

Field Field::operator[](std::string_view key) const {
  const std::optional<Field> member = find(key);
  if (!member) refuse(fmt::format("\"{}\" is missing", key));
  return *member;
}

std::optional<Field> Field::find(std::string_view key) const {
  const std::optional<Field> member = find_even_null(key);
  return member && member->is_null() ? std::nullopt : member;
}

std::optional<Field> Field::find_even_null(std::string_view key) const {
  std::optional<Field> found;
  for (const Field member : members()) {
    if (member.key() == key) found = member;
  }
  return found;
}

bool Field::flag(std::string_view key, bool fallback) const {
  const std::optional<Field> member = find(key);
  return member ? member->boolean() : fallback;
}

void Field::refuse(std::string_view reason) const { unspool::refuse("{}: {}: {}", document_->origin_, path(), reason); }

void Field::refuse_choice(std::string_view supported) const {
  refuse(fmt::format("\"{}\" is not supported (supported: {})", string(), supported));
}

void Field::expect(Document::Kind kind, std::string_view name) const {
  if (node().kind != kind) refuse(fmt::format("must be {}", name));
}

Field::Children Field::children() const {
  return {Iterator({document_, index_ + 1}), Iterator({document_, node().end})};
}

std::string Field::path() const {
  if (index_ == 0) return "top level";
  if (document_->is_lines_) return fmt::format("line {}", index_);
  std::string path;
  for (Field parent = document_->root(); parent.index_ != index_;) {
    Iterator child = parent.children().begin();
    std::size_t position = 0;
    for (; (*child).node().end <= index_; ++child) ++position;
    if (parent.node().kind == Document::Kind::kArray) {
      path += fmt::format("[{}]", position);
    } else {
      path += fmt::format("{}{}", path.empty() ? "" : ".", (*child).key());
    }
    parent = *child;
  }
  return path;
}

std::size_t Field::Children::size() const {
  std::size_t count = 0;
  for (Iterator child = first; child != last; ++child) ++count;
  return count;
}

std::vector<Field> steps_of(std::optional<Field> stage, std::string_view list_key) {
  if (!stage) return {};
  if ((*stage)["type"].string() != "Sequence") return {*stage};
  std::vector<Field> steps;
  for (const Field part : (*stage)[list_key].elements()) {
    for (const Field step : steps_of(part, list_key)) steps.push_back(step);
  }
  return steps;
}

}  // namespace unspool::text
