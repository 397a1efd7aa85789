#include "tokenizer/stages/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tokenizer/regex/character_set.h"
#include "tokenizer/regex/pattern.h"
#include "tokenizer/regex/spaces.h"
#include "tokenizer/stages/bert_text.h"

namespace unspool::text {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own reordering takes quadratic time on a long run of marks.
void order_marks(Codes& codes) {
  const auto is_starter = [](utf8proc_int32_t code) { return combining_class(code) == 0; };
  for (auto begin = codes.begin(); begin != codes.end();) {
    begin = std::find_if_not(begin, codes.end(), is_starter);
    const auto end = std::find_if(begin, codes.end(), is_starter);
    std::stable_sort(begin, end, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
    begin = end;
  }
}

/// NFC, NFD, NFKC or NFKD.
class UnicodeForm {
 public:
  explicit UnicodeForm(std::string_view name)
      : options_(static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (name[2] == 'K' ? UTF8PROC_COMPAT : 0) |
                                                (name.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE))) {}

  void operator()(std::string& text) const {
    std::string result;
    Codes run;
    std::string_view rest = text;
    for (std::size_t ascii = leading_ascii(rest); ascii < rest.size(); ascii = leading_ascii(rest)) {
      // ASCII is in every form, but the last character of it may take a mark.
      const std::size_t settled = ascii == 0 ? 0 : ascii - 1;
      result += rest.substr(0, settled);
      rest.remove_prefix(settled);
      do {
        const Character next = first_character(rest);
        if (CharacterSet::normalizing().contains(next.code)) {
          decompose(next.code, run);
        } else {
          finish(run, result);
          result += rest.substr(0, next.size);
        }
        rest.remove_prefix(next.size);
      } while (!rest.empty() && !is_ascii(rest[0]));
      finish(run, result);
    }
    text.replace(0, text.size() - rest.size(), result);
  }

 private:
  static bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
  static std::size_t leading_ascii(std::string_view text) {
    return std::find_if(text.begin(), text.end(), [](char byte) { return !is_ascii(byte); }) - text.begin();
  }

  void decompose(char32_t code, Codes& run) const {
    std::array<utf8proc_int32_t, 18> parts{};  // The longest decomposition is that of U+FDFA.
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options_, nullptr);
    run.insert(run.end(), parts.begin(), parts.begin() + count);
  }

  void finish(Codes& run, std::string& result) const {
    if (run.empty()) return;
    order_marks(run);
    run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), options_));
    for (const utf8proc_int32_t code : run) append_character(result, code);
    run.clear();
  }

  utf8proc_option_t options_;
};

}  // namespace

Normalizer::Normalizer(std::optional<Field> stage) {
  for (const Field step : steps_of(stage, "normalizers")) {
    const std::string_view type = step["type"].string();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.emplace_back(UnicodeForm(type));
    } else if (type == "BertNormalizer") {
      add_bert(step);
    } else if (type == "Lowercase") {
      steps_.emplace_back(to_lower_case);
    } else if (type == "Prepend") {
      prepending_steps_.push_back(steps_.size());
      steps_.emplace_back([prefix = std::string(step["prepend"].string())](std::string& text) {
        if (!text.empty()) text.insert(0, prefix);
      });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern::load(step["pattern"]), content = std::string(step["content"].string())](
                              std::string& text) { text = pattern.replace(text, content); });
    } else if (type == "Precompiled") {
      steps_.emplace_back(CharacterMap::load(step));
    } else if (type == "Strip") {
      steps_.emplace_back(
          [left = step["strip_left"].boolean(), right = step["strip_right"].boolean()](std::string& text) {
            if (right) text.erase(skip_space_back(text, text.size(), 0));
            if (left) text.erase(0, skip_space(text, 0));
          });
    } else {
      step["type"].refuse_choice(
          "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, Strip, Sequence");
    }
  }
}

Normalizer::Normalizer(CharacterMap map) { steps_.emplace_back(std::move(map)); }

void Normalizer::add_bert(Field step) {
  const bool lowers = step["lowercase"].boolean();
  if (step["clean_text"].boolean()) steps_.emplace_back(clean_text);
  if (step["handle_chinese_chars"].boolean()) steps_.emplace_back(space_chinese_characters);
  if (step.flag("strip_accents", lowers)) steps_.insert(steps_.end(), {UnicodeForm("NFD"), drop_accents});
  if (lowers) steps_.emplace_back(to_lower_case);
}

void Normalizer::lower_first() {
  steps_.insert(steps_.begin(), to_lower_case);
  for (std::size_t& step : prepending_steps_) ++step;
}

std::string Normalizer::apply(std::string_view text, bool continues) const {
  std::string result(text);
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (!continues || std::ranges::count(prepending_steps_, i) == 0) steps_[i](result);
  }
  return result;
}

}  // namespace unspool::text
