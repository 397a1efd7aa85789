#include "tokenizer/stages/pre_tokenizer.h"

#include "tokenizer/regex/pattern.h"
#include "tokenizer/stages/bert_text.h"
#include "tokenizer/stages/byte_tokens.h"
#include "tokenizer/stages/metaspace.h"

namespace unspool::text {
namespace {

/// GPT-2's pattern, which the ByteLevel type implies.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of the delimiters that a pattern finds.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior load_behavior(Field field) {
  const std::string_view name = field.string();
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  field.refuse_choice("Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous");
}

/// Whether two neighbouring stretches belong to one word.
bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious: return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext: return left_is_delimiter && !right_is_delimiter;
    case Behavior::kContiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

struct Split {
  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  /// The delimiters are the stretches that do not match.
  bool invert = false;

  void operator()(Words& words) const {
    words.split([this](std::string_view text, const auto& keep) {
      Span word;
      bool after_delimiter = false;
      pattern.scan(text, [&](Span stretch, bool is_match) {
        const bool is_delimiter = is_match != invert;
        if (is_delimiter && behavior == Behavior::kRemoved) return;
        if (joins(behavior, after_delimiter, is_delimiter)) {
          word.end = stretch.end;
        } else {
          keep(word);
          word = stretch;
        }
        after_delimiter = is_delimiter;
      });
      keep(word);
    });
  }
};

void add_prefix_space(Words& words) {
  words.rewrite([&](std::string_view word, bool /*starts_input*/, std::string& output) {
    if (!word.starts_with(' ') && !(words.continues() && output.empty())) output += ' ';
    output += word;
  });
}

void spell_bytes(Words& words) {
  words.rewrite(
      [](std::string_view word, bool /*starts_input*/, std::string& output) { append_byte_level(output, word); });
}

struct MarkSpaces {
  Metaspace settings;

  void operator()(Words& words) const {
    using enum Metaspace::Prepend;
    words.rewrite([&](std::string_view word, bool starts_input, std::string& output) {
      const bool prepend = (settings.prepend == kAlways || (settings.prepend == kFirst && starts_input)) &&
                           !(words.continues() && output.empty());
      if (prepend && !word.starts_with(' ') && !word.starts_with(settings.marker)) output += settings.marker;
      for (const char byte : word) {
        if (byte == ' ') {
          output += settings.marker;
        } else {
          output += byte;
        }
      }
    });
  }
};

}  // namespace

PreTokenizer::PreTokenizer(std::span<const Field> steps) {
  for (const Field step : steps) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel") {
      add_byte_level(step);
    } else if (type == "BertPreTokenizer") {
      steps_.emplace_back(split_bert_words);
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else if (type == "Split") {
      const Pattern pattern = Pattern::load(step["pattern"]);
      const Behavior behavior = load_behavior(step["behavior"]);
      const bool invert = step.flag("invert", false);
      steps_.emplace_back(Split{pattern, behavior, invert});
    } else if (type == "Digits") {
      const Behavior behavior = step["individual_digits"].boolean() ? Behavior::kIsolated : Behavior::kContiguous;
      steps_.emplace_back(Split{Pattern::any_of(CharacterSet::numeric()), behavior});
    } else if (type == "Punctuation") {
      const std::optional<Field> behavior = step.find("behavior");
      steps_.emplace_back(Split{Pattern::any_of(CharacterSet::punctuation()),
                                behavior ? load_behavior(*behavior) : Behavior::kIsolated});
    } else if (type == "WhitespaceSplit") {
      steps_.emplace_back(Split{Pattern::any_of(CharacterSet::space()), Behavior::kRemoved});
    } else {
      step["type"].refuse_choice(
          "BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split, WhitespaceSplit, Sequence");
    }
  }
}

void PreTokenizer::add_byte_level(Field step) {
  if (step["add_prefix_space"].boolean()) steps_.emplace_back(add_prefix_space);
  if (step.flag("use_regex", true)) steps_.emplace_back(Split{Pattern::regex(kByteLevelPattern)});
  steps_.emplace_back(spell_bytes);
}

void PreTokenizer::add_metaspace(Field step) {
  const Metaspace settings = Metaspace::load(step);
  steps_.emplace_back(MarkSpaces{settings});
  if (step.flag("split", true))
    steps_.emplace_back(Split{Pattern::literal(settings.marker), Behavior::kMergedWithNext});
}

void PreTokenizer::apply(Words& words) const {
  for (const auto& step : steps_) step(words);
}

}  // namespace unspool::text
