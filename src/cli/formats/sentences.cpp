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
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"

namespace unspool::cli {
namespace {

constexpr std::string_view kLineSpace = " \t\r\f\v";
/// Nobody wraps text narrower than this.
constexpr std::size_t kLeastWrapWidth = 40;
/// Bounds the search for a word's start in a text without spaces.
constexpr std::size_t kMostWordBytes = 1024;
/// CLDR lists the abbreviations of these.
constexpr auto kLanguagesWithLists = std::to_array<const char*>({"de", "en", "es", "fr", "it", "pt", "ru"});
/// Those lists have these too, which are far more often words or names.
constexpr auto kNoAbbreviations = std::to_array<std::string_view>(
    {"Act.", "All.", "As.",   "By.",   "Cap.", "Card.", "Do.", "Go.", "Hat.", "In.", "Is.",
     "Job.", "Joe.", "Link.", "Long.", "Max.", "OK.",   "Ok.", "On.", "Or.",  "To.", "Up."});
/// These open an English sentence far more often than they follow a title or an initial.
constexpr auto kOpeningWords = std::to_array<std::string_view>(
    {"But", "He", "I", "It", "She", "That", "The", "Then", "There", "These", "They", "This", "We", "You"});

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

bool is_wide(char32_t code) {
  const int width = u_getIntPropertyValue(static_cast<UChar32>(code), UCHAR_EAST_ASIAN_WIDTH);
  return width == U_EA_WIDE || width == U_EA_FULLWIDTH;
}

std::size_t columns_of(std::string_view text) {
  std::size_t columns = 0;
  for (; !text.empty(); text.remove_prefix(text::first_character(text).size)) {
    columns += is_wide(text::first_character(text).code) ? 2 : 1;
  }
  return columns;
}

bool starts_in_lower_case(std::string_view text) {
  return u_islower(static_cast<UChar32>(text::first_character(text).code)) != 0;
}

std::string_view first_word(std::string_view text) { return text.substr(0, text.find_first_of(kLineSpace)); }

std::string_view last_word(std::string_view text) {
  text.remove_prefix(text.size() - std::min(text.size(), kMostWordBytes));
  return text.substr(text.find_last_of(" \t([\"") + 1);
}

bool is_address(std::string_view word) { return word.find("://") != std::string_view::npos; }

bool is_bare_address(std::string_view text) {
  return is_address(text) && std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c < 0x80; });
}

/// Such as "1.", "12)", "(3)" or "a)".
bool is_list_number(std::string_view word) {
  if (word.starts_with('(') && word.ends_with(')')) word.remove_prefix(1);
  if (word.size() == 2 && word[0] >= 'a' && word[0] <= 'z') return word[1] == ')';
  return word.size() > 1 && word.size() <= 3 && (word.back() == '.' || word.back() == ')') &&
         word.find_first_not_of("0123456789") == word.size() - 1;
}

/// The bytes of a list's bullet or number, or of a heading's or a quotation's mark, with the space after it.
std::size_t marker_size(std::string_view line) {
  constexpr auto kBullets = std::to_array<std::string_view>({"-", "*", "+", ">", "\u2022", "\u25AA", "\u25E6"});
  const std::string_view word = first_word(line);
  if (word.empty() || word.size() == line.size()) return 0;
  const bool is_marker = is_list_number(word) || word.find_first_not_of('#') == std::string_view::npos ||
                         std::ranges::count(kBullets, word) > 0;
  return is_marker ? line.find_first_not_of(kLineSpace, word.size()) : 0;
}

/// The bytes of a line's indent and marker.
std::size_t lead_size(std::string_view line) { return line.find_first_not_of(kLineSpace) + marker_size(trimmed(line)); }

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
  for (const std::string_view word : kNoAbbreviations) all.erase(std::string(word));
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
  struct Wrap {
    /// The indent and the quotation's mark of the line that goes on.
    std::string_view lead;
    std::size_t line = 0;
  };
  /// By where the line before ends in the joined text.
  using Wraps = std::map<std::size_t, Wrap>;

  /// A line ending inside a sentence is only a wrap. One after a heading or a list's item is not, though no stop marks
  /// them: there the next word would have fitted on the line, and does not go on with a sentence in lower case.
  void add_paragraph(const std::vector<std::string_view>& lines) {
    std::size_t width = 0;
    std::size_t last_with_stop = 0;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      width = std::max(width, columns_of(trimmed(lines[i])));
      if (has_character(lines[i], UCHAR_S_TERM)) last_with_stop = i;
    }
    const auto wraps_to = [&](std::size_t i) {
      const std::string_view before = trimmed(lines[i - 1]);
      std::string_view line = trimmed(lines[i]);
      if (before.starts_with("> ") && line.starts_with("> ")) line = trimmed(line.substr(1));
      if (i > last_with_stop || marker_size(line) > 0 || before.starts_with('#')) return false;
      const std::size_t next_word = needs_no_space(text::first_character(line).code) ? 1 : columns_of(first_word(line));
      return starts_in_lower_case(line) || before.ends_with(',') || ends_in_abbreviation(before) ||
             (columns_of(before) >= kLeastWrapWidth / 2 && width >= kLeastWrapWidth &&
              columns_of(before) + 1 + next_word > width * 3 / 4);
    };
    for (std::size_t first = 0, end = 0; first < lines.size(); first = end) {
      document_.tail += lines[first].substr(0, lead_size(lines[first]));
      std::string joined(trimmed(lines[first].substr(lead_size(lines[first]))));
      Wraps wraps;
      for (end = first + 1; end < lines.size() && wraps_to(end); ++end) {
        const std::size_t lead = lead_size(lines[end]);
        const std::string_view rest = trimmed(lines[end].substr(lead));
        wraps[joined.size()] = {.lead = lines[end].substr(0, lead), .line = line_ + end - first};
        const bool is_unspaced =
            needs_no_space(text::last_character(joined).code) && needs_no_space(text::first_character(rest).code);
        joined.append(is_unspaced ? "" : " ").append(rest);
      }
      add_sentences(joined, wraps);
      document_.tail += '\n';
      line_ += end - first;
    }
  }

  void add_sentences(std::string_view text, const Wraps& wraps) {
    std::size_t start = 0;
    for (const std::size_t end : sentence_ends(text)) {
      const std::string_view sentence = trimmed(text.substr(start, end - start));
      if (has_character(sentence, UCHAR_ALPHABETIC) && !is_bare_address(sentence)) {
        const auto later = wraps.upper_bound(start);
        document_.sentences.push_back({.lead = std::exchange(document_.tail, {}),
                                       .text = std::string(sentence),
                                       .line = later == wraps.begin() ? line_ : std::prev(later)->second.line});
      } else {
        document_.tail += sentence;
      }
      const std::size_t after = start + sentence.size();
      if (const auto wrap = wraps.find(after); wrap != wraps.end()) {
        document_.tail.append("\n").append(wrap->second.lead);
      } else {
        document_.tail += text.substr(after, end - after);
      }
      start = end;
    }
  }

  /// Each is after the spaces that follow its sentence. A model may drop all but the first of the sentences that it
  /// gets as one, so a missed end costs more than a false one.
  std::vector<std::size_t> sentence_ends(std::string_view text) {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUTextPointer source(utext_openUTF8(nullptr, text.data(), std::ssize(text), &status));
    ubrk_setUText(breaks_.getAlias(), source.getAlias(), &status);
    check_icu(status);
    std::vector<std::size_t> ends;
    std::size_t start = 0;
    for (std::size_t from = 0, end = 0; from < text.size(); from = end) {
      end = ubrk_next(breaks_.getAlias());
      // Unicode's rules end no sentence at a stop before lower case.
      const std::string_view so_far = text.substr(0, end);
      for (std::size_t stop = so_far.find(". ", from); stop != std::string_view::npos;
           stop = so_far.find(". ", stop + 1)) {
        const std::size_t next = so_far.find_first_not_of(kLineSpace, stop + 1);
        if (next != std::string_view::npos &&
            ends_before_lower_case(text.substr(start, stop + 1 - start), text.substr(next)))
          ends.push_back(start = next);
      }
      if (end == text.size() || !goes_on(text.substr(start, end - start), text.substr(end)))
        ends.push_back(start = end);
    }
    return ends;
  }

  /// It does where the writer uses no capitals, or the next word never has one first, as "iPhone".
  bool ends_before_lower_case(std::string_view sentence, std::string_view rest) const {
    const std::string_view word = last_word(sentence);
    if (!starts_in_lower_case(rest) || word.find('.') + 1 < word.size() || ends_in_abbreviation(sentence)) return false;
    const std::string_view next = first_word(rest);
    const bool has_no_capital = starts_in_lower_case(sentence) && !has_character(first_word(sentence), UCHAR_UPPERCASE);
    return has_no_capital || is_address(next) || has_character(next, UCHAR_UPPERCASE);
  }

  /// Whether what Unicode's rules take for an end is an abbreviation, or lies inside an address.
  bool goes_on(std::string_view sentence, std::string_view rest) const {
    if (sentence.back() == '?' && is_address(last_word(sentence))) return true;
    return ends_in_abbreviation(trimmed(sentence)) && std::ranges::count(kOpeningWords, first_word(rest)) == 0;
  }

  bool ends_in_abbreviation(std::string_view text) const {
    const std::string_view word = last_word(text);
    const bool is_initial = word.size() == 2 && word[0] >= 'A' && word[0] <= 'Z' && word[1] == '.';
    return is_initial || abbreviations_.contains(word);
  }

  std::set<std::string, std::less<>> abbreviations_;
  icu::LocalUBreakIteratorPointer breaks_;
  Document document_;
  std::size_t line_ = 1;
};

}  // namespace

bool needs_no_space(char32_t code) {
  return is_wide(code) && u_getIntPropertyValue(static_cast<UChar32>(code), UCHAR_HANGUL_SYLLABLE_TYPE) == 0;
}

Document split_sentences(std::string_view text, const std::string& language) {
  return SentenceSplitter(language_code(language)).split(with_plain_spaces(text));
}

}  // namespace unspool::cli
