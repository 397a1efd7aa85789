#include "cli/formats/sentences.h"

#include <unicode/ubrk.h>
#include <unicode/uchar.h>
#include <unicode/udata.h>
#include <unicode/uloc.h>
#include <unicode/ures.h>
#include <unicode/utext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"

namespace unspool::cli {
namespace {

constexpr std::string_view kLineSpace = " \t\r\f\v";
/// Nobody wraps text narrower than this.
constexpr std::size_t kLeastWrapWidth = 40;
/// CLDR lists the abbreviations of these.
constexpr auto kLanguagesWithLists = std::to_array<const char*>({"de", "en", "es", "fr", "it", "pt", "ru"});

void check_icu(UErrorCode status) {
  if (U_FAILURE(status)) fail("ICU cannot split sentences: {}", u_errorName(status));
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kLineSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kLineSpace) + 1);
}

bool has_character(std::string_view text, UProperty property) {
  while (!text.empty()) {
    const text::Character character = text::first_character(text);
    if (u_hasBinaryProperty(static_cast<UChar32>(character.code), property) != 0) return true;
    text.remove_prefix(character.size);
  }
  return false;
}

/// Word processors have many kinds of spaces and of line endings. Joined files have byte-order marks.
std::string with_plain_spaces(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const text::Character character = text::first_character(text);
    const int type = u_charType(static_cast<UChar32>(character.code));
    if (type == U_SPACE_SEPARATOR) {
      plain += ' ';
    } else if (type == U_LINE_SEPARATOR || type == U_PARAGRAPH_SEPARATOR || character.code == 0x85) {
      plain += '\n';
    } else if (character.code != 0xFEFF) {
      plain += text.substr(0, character.size);
    }
    text.remove_prefix(character.size);
  }
  return plain;
}

std::size_t characters_in(std::string_view text) {
  return text.size() - std::ranges::count_if(text, text::is_continuation_byte);
}

/// The bytes of a list's bullet or number, or of a heading's or a quotation's mark, with the space after it.
std::size_t marker_size(std::string_view line) {
  constexpr auto kBullets = std::to_array<std::string_view>({"-", "*", "+", ">", "\u2022"});
  const std::string_view word = line.substr(0, line.find_first_of(kLineSpace));
  if (word.empty() || word.size() == line.size()) return 0;
  const bool is_number = word.size() > 1 && word.size() <= 3 && (word.back() == '.' || word.back() == ')') &&
                         word.find_first_not_of("0123456789") == word.size() - 1;
  const bool is_marker =
      is_number || word.find_first_not_of('#') == std::string_view::npos || std::ranges::count(kBullets, word) > 0;
  return is_marker ? line.find_first_not_of(kLineSpace, word.size()) : 0;
}

/// The language without its region, such as "pt" for "pt-BR".
std::string language_code(const std::string& tag) {
  std::array<char, ULOC_FULLNAME_CAPACITY> code{};
  UErrorCode status = U_ZERO_ERROR;
  uloc_getLanguage(tag.c_str(), code.data(), code.size() - 1, &status);
  if (!tag.empty() && (code.front() == '\0' || std::strlen(uloc_getISO3Language(code.data())) == 0)) {
    refuse_param("source_language", "--source-language must be a code such as de or pt-BR, not \"{}\"", tag);
  }
  return code.data();
}

/// ICU's own filter takes one list, and English has no "Dr.". So the other lists count too, but for what could be an
/// ordinary word at a sentence's end.
std::set<std::string, std::less<>> abbreviations_for(const std::string& language) {
  std::set<std::string, std::less<>> all;
  for (const char* each : kLanguagesWithLists) {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUResourceBundlePointer list(
        ures_open(U_ICUDATA_ALIAS U_TREE_SEPARATOR_STRING "brkitr", each, &status));
    for (const char* key : {"exceptions", "SentenceBreak"})
      ures_getByKey(list.getAlias(), key, list.getAlias(), &status);
    for (int i = 0; i < ures_getSize(list.getAlias()); ++i) {
      std::array<char, 256> buffer{};
      std::int32_t size = buffer.size();
      const char* start = ures_getUTF8StringByIndex(list.getAlias(), i, buffer.data(), &size, 0, &status);
      check_icu(status);
      const std::string_view word(start, size);
      const bool is_like_a_word = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz") + 1 == word.size();
      if (!is_like_a_word || each == (language.empty() ? "en" : language)) all.emplace(word);
    }
    check_icu(status);
  }
  return all;
}

class SentenceSplitter {
 public:
  explicit SentenceSplitter(const std::string& language) : abbreviations_(abbreviations_for(language)) {
    UErrorCode status = U_ZERO_ERROR;
    breaks_.adoptInstead(ubrk_open(UBRK_SENTENCE, language.c_str(), nullptr, 0, &status));
    check_icu(status);
  }

  Document split(std::string_view text) && {
    std::vector<std::string_view> paragraph;
    for (std::size_t start = 0; start <= text.size();) {
      const std::string_view line = text.substr(start, text.find('\n', start) - start);
      start += line.size() + 1;
      if (has_character(line, UCHAR_ALPHABETIC) || (!paragraph.empty() && has_character(line, UCHAR_S_TERM))) {
        paragraph.push_back(line);
        continue;
      }
      add_paragraph(std::exchange(paragraph, {}));
      document_.tail.append(trimmed(line).empty() ? "" : line).append("\n");
      ++line_;
    }
    add_paragraph(paragraph);
    document_.tail.erase(document_.tail.find_last_not_of('\n') + 1);
    return std::move(document_);
  }

 private:
  /// A line ending inside a sentence is only a wrap. One after a heading or a list's item is not, though no stop marks
  /// them: there the next word would have fitted on the line, and does not go on with a sentence in lower case.
  void add_paragraph(const std::vector<std::string_view>& lines) {
    std::size_t width = 0;
    std::size_t last_with_stop = 0;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      width = std::max(width, characters_in(trimmed(lines[i])));
      if (has_character(lines[i], UCHAR_S_TERM)) last_with_stop = i;
    }
    const auto wraps_to = [&](std::size_t i) {
      const std::string_view before = trimmed(lines[i - 1]);
      const std::string_view line = trimmed(lines[i]);
      if (i > last_with_stop || marker_size(line) > 0 || before.starts_with('#')) return false;
      const std::size_t with_next_word = characters_in(before) + 1 + characters_in(line.substr(0, line.find(' ')));
      return u_islower(static_cast<UChar32>(text::first_character(line).code)) != 0 || before.ends_with(',') ||
             ends_in_abbreviation(before) ||
             (characters_in(before) >= kLeastWrapWidth / 2 && width >= kLeastWrapWidth &&
              with_next_word > width * 3 / 4);
    };
    for (std::size_t first = 0, end = 0; first < lines.size(); first = end) {
      const std::size_t indent = lines[first].find_first_not_of(kLineSpace);
      const std::size_t lead = indent + marker_size(trimmed(lines[first]));
      document_.tail += lines[first].substr(0, lead);
      std::string joined(trimmed(lines[first].substr(lead)));
      std::vector<std::size_t> wraps;
      for (end = first + 1; end < lines.size() && wraps_to(end); ++end) {
        wraps.push_back(joined.size());
        joined.append(" ").append(trimmed(lines[end]));
      }
      add_sentences(joined, wraps);
      document_.tail += '\n';
      line_ += end - first;
    }
  }

  /// `wraps` are the offsets of the spaces that were line endings.
  void add_sentences(std::string_view text, const std::vector<std::size_t>& wraps) {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUTextPointer source(utext_openUTF8(nullptr, text.data(), std::ssize(text), &status));
    ubrk_setUText(breaks_.getAlias(), source.getAlias(), &status);
    check_icu(status);
    for (std::size_t start = 0; start < text.size();) {
      std::size_t end = 0;
      std::string_view sentence;
      do {
        end = ubrk_next(breaks_.getAlias());
        sentence = trimmed(text.substr(start, end - start));
      } while (end < text.size() && ends_in_abbreviation(sentence));

      const auto wrap = std::ranges::lower_bound(wraps, start);
      if (has_character(sentence, UCHAR_ALPHABETIC)) {
        document_.sentences.push_back({.lead = std::exchange(document_.tail, {}),
                                       .text = std::string(sentence),
                                       .line = line_ + (wrap - wraps.begin())});
      } else {
        document_.tail += sentence;
      }
      const std::size_t after = start + sentence.size();
      document_.tail += std::ranges::binary_search(wraps, after) ? "\n" : text.substr(after, end - after);
      start = end;
    }
  }

  bool ends_in_abbreviation(std::string_view text) const {
    const std::string_view word = text.substr(text.find_last_of(" \t([\"") + 1);
    const bool is_initial = word.size() == 2 && word[0] >= 'A' && word[0] <= 'Z' && word[1] == '.';
    return is_initial || abbreviations_.contains(word);
  }

  std::set<std::string, std::less<>> abbreviations_;
  icu::LocalUBreakIteratorPointer breaks_;
  Document document_;
  std::size_t line_ = 1;
};

}  // namespace

Document split_sentences(std::string_view text, const std::string& language) {
  return SentenceSplitter(language_code(language)).split(with_plain_spaces(text));
}

}  // namespace unspool::cli
