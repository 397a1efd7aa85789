#include "prompt/cursor_prompt.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace unspool::text {
namespace {

/// A line that names a file, as a comment in the file's own language.
std::string name_in_comment(std::string_view name) {
  static constexpr auto kWithSlashes = std::to_array<std::string_view>(
      {".c",    ".cc", ".cpp", ".cs", ".cu",  ".cuh", ".dart",  ".go",    ".h",  ".hpp",
       ".java", ".js", ".jsx", ".kt", ".php", ".rs",  ".scala", ".swift", ".ts", ".tsx"});
  if (name.empty()) return {};
  const bool slashes = std::ranges::any_of(kWithSlashes, [&](std::string_view end) { return name.ends_with(end); });
  return std::string(slashes ? "// " : "# ").append(name) + '\n';
}

std::string name_on_line(std::string_view name) { return std::string(name.empty() ? "untitled" : name) + '\n'; }

/// Gathers the text between two markers, since it has to be tokenized as one.
class PromptWriter {
 public:
  PromptWriter(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text)
      : tokenizer_(tokenizer), layout_(layout), text_(text) {}

  CursorPrompt write() {
    prompt_.ids.assign(tokenizer_.opening().begin(), tokenizer_.opening().end());
    if (layout_.repository && !text_.files.empty()) add_repository(*layout_.repository);
    if (text_.suffix) {
      for (const FimTemplate::Part& part : layout_.parts) add_part(part);
      flush();
      return std::move(prompt_);
    }
    add_prefix();
    if (!tokenizer_.closing().empty()) prompt_.last_word = 0;
    prompt_.ids.insert(prompt_.ids.end(), tokenizer_.closing().begin(), tokenizer_.closing().end());
    return std::move(prompt_);
  }

 private:
  void add_part(const FimTemplate::Part& part) {
    using enum FimTemplate::Part::Kind;
    switch (part.kind) {
      case kMarker: add_marker(part.marker); break;
      case kLiteral: pending_ += part.text; break;
      case kPrefix: add_prefix(); break;
      case kSuffix: pending_ += text_.suffix.value_or(""); break;
      case kFilename: pending_ += text_.filename; break;
    }
  }

  void add_repository(const FimTemplate::Repository& repository) {
    add_marker(repository.name);
    pending_ += repository.names_file_in_prefix ? "project" : "project\n";
    for (const ContextFile& file : text_.files) {
      add_marker(repository.separator);
      pending_ += name_on_line(file.name);
      add_lines(file.text);
    }
    add_marker(repository.separator);
    if (!repository.names_file_in_prefix) pending_ += name_on_line(text_.filename);
  }

  /// What the prefix has before it, where there are other files.
  void add_lead() {
    if (layout_.repository) {
      if (layout_.repository->names_file_in_prefix) pending_ += name_on_line(text_.filename);
      return;
    }
    for (const ContextFile& file : text_.files) {
      pending_ += name_in_comment(file.name);
      add_lines(file.text);
      pending_ += '\n';
    }
    pending_ += name_in_comment(text_.filename);
  }

  void add_prefix() {
    // The prefix starts a text, unless the layout itself writes something between it and the marker.
    if (pending_.empty()) continues_ = false;
    if (!text_.files.empty()) add_lead();
    if (!text_.suffix && !pending_.empty()) flush();
    pending_ += text_.prefix;
    const std::size_t last_word = flush(text_.suffix.has_value(), nullptr);
    prompt_.last_word = text_.prefix.empty() ? 0 : last_word;
    prompt_.cursor = prompt_.ids.size();
  }

  void add_lines(std::string_view text) {
    pending_ += text;
    if (!text.empty() && !text.ends_with('\n')) pending_ += '\n';
  }

  void add_marker(TokenId id) {
    flush();
    prompt_.ids.push_back(id);
  }

  void flush() { flush(true, text_.known); }

  /// Returns how many tokens the last word has.
  std::size_t flush(bool plain, KnownPieces* known) {
    const Piece piece =
        encode_once(tokenizer_, pending_, {.continues = continues_, .plain = plain, .markers = layout_.markers}, known);
    prompt_.ids.insert(prompt_.ids.end(), piece.ids.begin(), piece.ids.end());
    pending_.clear();
    continues_ = true;
    return piece.last_word;
  }

  const Tokenizer& tokenizer_;
  const FimTemplate& layout_;
  const CursorText& text_;
  CursorPrompt prompt_;
  std::string pending_;
  bool continues_ = false;
};

}  // namespace

Piece encode_once(const Tokenizer& tokenizer, std::string_view text, const PieceOptions& options, KnownPieces* known) {
  if (known == nullptr) return tokenizer.encode_piece(text, options);
  KnownPieces::key_type key(text, options.continues, options.plain);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  return known->emplace(std::move(key), tokenizer.encode_piece(text, options)).first->second;
}

CursorPrompt write_prompt(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text) {
  return PromptWriter(tokenizer, layout, text).write();
}

}  // namespace unspool::text
