#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace unspool::text {

class Field;

/// A JSON text, parsed into two flat arrays. A vocabulary has several hundred thousand values, and a tree with an
/// allocation for each would take most of the loading time.
class Document {
 public:
  /// `tokenizers` does not always read a decimal as the nearest double.
  enum class Rounding : std::uint8_t { kAsTokenizers, kNearest };

  /// Throws InputError as parse_json does.
  Document(std::string_view json, std::string_view origin, Rounding rounding = Rounding::kAsTokenizers);
  /// A file that Python may have written.
  static Document read(const std::filesystem::path& path);
  /// A text file, as an array of its lines. Blank lines at the end are left out, and an empty file is refused.
  static Document read_lines(const std::filesystem::path& path);

  Field root() const;

 private:
  friend class Field;
  class Builder;
  Document() = default;

  enum class Kind : std::uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };
  /// Values lie in the order of the text. Each one's key, then its string, follow those of the one before in `text_`.
  struct Node {
    double number = 0;
    std::uint32_t key_begin = 0;
    std::uint32_t string_begin = 0;
    /// The index after this value and all that it holds.
    std::uint32_t end = 0;
    Kind kind = Kind::kNull;
  };

  std::string origin_;
  std::string text_;
  std::vector<Node> nodes_;
  Rounding rounding_ = Rounding::kAsTokenizers;
  bool is_lines_ = false;
};

/// One value of a Document. Asking for what it is not throws InputError with the file's name and the value's path.
class Field {
 public:
  class Iterator;
  struct Children;

  bool is_null() const { return node().kind == Document::Kind::kNull; }
  bool is_object() const { return node().kind == Document::Kind::kObject; }
  bool is_string() const { return node().kind == Document::Kind::kString; }
  bool is_array() const { return node().kind == Document::Kind::kArray; }
  std::string_view key() const;

  std::string_view string() const;
  /// A string of exactly one character.
  std::string_view character() const;
  bool boolean() const;
  double number() const;
  /// A whole number from 0 to `max`.
  std::int32_t integer(std::int32_t max) const;
  Children elements() const;
  Children members() const;
  /// An array of two. The message for anything else says that it "must be `what`".
  std::pair<Field, Field> pair(std::string_view what) const;

  /// A member that must be there.
  Field operator[](std::string_view key) const;
  /// A member, unless it is absent or null.
  std::optional<Field> find(std::string_view key) const;
  /// Of two members with one key, the later counts.
  std::optional<Field> find_even_null(std::string_view key) const;
  bool flag(std::string_view key, bool fallback) const;

  /// Throws InputError: "FILE: PATH: reason".
  [[noreturn]] void refuse(std::string_view reason) const;
  /// Refuses this string's value as not implemented, and lists those that are.
  [[noreturn]] void refuse_choice(std::string_view supported) const;

 private:
  friend class Document;
  Field(const Document* document, std::uint32_t index) : document_(document), index_(index) {}

  const Document::Node& node() const { return document_->nodes_[index_]; }
  void expect(Document::Kind kind, std::string_view name) const;
  Children children() const;
  std::string path() const;

  const Document* document_;
  std::uint32_t index_;
};

class Field::Iterator {
 public:
  explicit Iterator(Field field) : field_(field) {}
  Field operator*() const { return field_; }
  void operator++() { field_.index_ = field_.node().end; }
  bool operator==(const Iterator& other) const { return field_.index_ == other.field_.index_; }

 private:
  Field field_;
};

struct Field::Children {
  Iterator first;
  Iterator last;

  Iterator begin() const { return first; }
  Iterator end() const { return last; }
  std::size_t size() const;
};

/// The steps of a stage, in order: the stage itself or, where its type is Sequence, the steps that it lists under
/// `list_key`. An absent stage has none.
std::vector<Field> steps_of(std::optional<Field> stage, std::string_view list_key);

}  // namespace unspool::text
