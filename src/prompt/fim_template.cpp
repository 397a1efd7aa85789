#include "prompt/fim_template.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"

namespace unspool::text {
namespace {

using PartKind = FimTemplate::Part::Kind;

struct FimFamily {
  std::string_view prefix, suffix, middle;
  /// Those that the tokenizer has.
  std::array<std::string_view, 9> ends;
  std::string_view repository, separator;
  bool names_file_in_prefix = false;
};

constexpr auto kFimFamilies = std::to_array<FimFamily>({
    // Qwen2.5-Coder and Qwen3-Coder, CodeGemma, Granite 4, Phi-4
    {"<|fim_prefix|>",
     "<|fim_suffix|>",
     "<|fim_middle|>",
     {"<|endoftext|>", "<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
      "<|file_separator|>", "<|end_of_text|>"},
     "<|repo_name|>",
     "<|file_sep|>"},
    // StarCoder and StarCoder2, Granite 3
    {"<fim_prefix>",
     "<fim_suffix>",
     "<fim_middle>",
     {"<|endoftext|>", "<file_sep>", "<|end_of_text|>"},
     "<repo_name>",
     "<file_sep>",
     true},
    // SantaCoder
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>", {"<|endoftext|>"}},
    // CodeLlama
    {"▁<PRE>", "▁<SUF>", "▁<MID>", {"▁<EOT>"}},
    // DeepSeek-Coder and DeepSeek-V3
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", {"<｜end▁of▁sentence｜>"}},
    // GLM
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>", {"<|endoftext|>", "<|user|>", "<|observation|>"}},
});

/// Reads a layout from left to right. What is neither a placeholder nor a marker is literal.
class LayoutReader {
 public:
  LayoutReader(const Tokenizer& tokenizer, std::string_view layout) : tokenizer_(tokenizer), rest_(layout) {}

  std::vector<FimTemplate::Part> read() {
    while (!rest_.empty()) {
      if (read_placeholder() || read_marker('<', '>') || read_marker('[', ']')) continue;
      literal_ += rest_.front();
      rest_.remove_prefix(1);
    }
    end_literal();
    return std::move(parts_);
  }

 private:
  /// With its brackets. Empty unless the rest starts with one.
  std::string_view bracketed(char open, char close) const {
    const std::size_t end = rest_.starts_with(open) ? rest_.find_first_of(std::string{open, close}, 1) : rest_.size();
    return end < rest_.size() && rest_[end] == close ? rest_.substr(0, end + 1) : "";
  }

  bool read_placeholder() {
    const std::string_view name = bracketed('{', '}');
    if (name.size() < 3 || name.find_first_not_of("{abcdefghijklmnopqrstuvwxyz_}") != std::string_view::npos) {
      return false;
    }
    if (name != "{prefix}" && name != "{suffix}" && name != "{filename}") {
      refuse_param("fim_template", "fim_template has {}, but knows only {{prefix}}, {{suffix}} and {{filename}}", name);
    }
    add({name == "{prefix}" ? PartKind::kPrefix : name == "{suffix}" ? PartKind::kSuffix : PartKind::kFilename}, name);
    return true;
  }

  bool read_marker(char open, char close) {
    const std::string_view name = bracketed(open, close);
    if (name.size() < 3) return false;
    std::optional<TokenId> id = tokenizer_.find_marker(name);
    if (!id) {
      // A SentencePiece marker holds the space before it, however that is written.
      id = tokenizer_.find_marker(std::string("▁").append(name));
      for (const std::string_view space : {" ", "▁"}) {
        if (id && literal_.ends_with(space)) literal_.resize(literal_.size() - space.size());
      }
    }
    if (id) {
      add({PartKind::kMarker, std::string(name), *id}, name);
    } else if (name.starts_with("<|") || name.starts_with("<｜") || name.starts_with("<fim")) {
      refuse_param("fim_template", "fim_template has {}, but the model's tokenizer has no such token", name);
    }
    return id.has_value();
  }

  void add(FimTemplate::Part part, std::string_view written) {
    end_literal();
    parts_.push_back(std::move(part));
    rest_.remove_prefix(written.size());
  }

  void end_literal() {
    if (!literal_.empty()) parts_.push_back({PartKind::kLiteral, std::exchange(literal_, {})});
  }

  const Tokenizer& tokenizer_;
  std::string_view rest_;
  std::string literal_;
  std::vector<FimTemplate::Part> parts_;
};

std::vector<FimTemplate::Part> read_layout(const Tokenizer& tokenizer, std::string_view layout) {
  try {
    check_utf8(layout);
  } catch (const InputError& error) {
    refuse_param("fim_template", "fim_template: {}", error.what());
  }
  std::vector<FimTemplate::Part> parts = LayoutReader(tokenizer, layout).read();
  const auto count = [&](PartKind kind) { return std::ranges::count(parts, kind, &FimTemplate::Part::kind); };
  if (count(PartKind::kPrefix) != 1 || count(PartKind::kSuffix) > 1) {
    refuse_param("fim_template",
                 "fim_template must have {{prefix}} once and {{suffix}} at most once, not {} and {} times",
                 count(PartKind::kPrefix), count(PartKind::kSuffix));
  }
  return parts;
}

/// The markers that a GGUF file names itself.
FimFamily named_family(const Tokenizer& tokenizer) {
  const auto named = [&](std::string_view name) -> std::string_view {
    for (const auto& [key, text] : tokenizer.named_tokens()) {
      if (key == name) return text;
    }
    return {};
  };
  return {named("fim_pre_token"), named("fim_suf_token"),
          named("fim_mid_token"), {named("fim_pad_token"), named("fim_rep_token"), named("fim_sep_token")},
          named("fim_rep_token"), named("fim_sep_token")};
}

/// The named markers come first, unless the table knows them, and so knows more of them.
std::vector<FimFamily> families_to_try(const Tokenizer& tokenizer) {
  std::vector<FimFamily> families(kFimFamilies.begin(), kFimFamilies.end());
  const FimFamily named = named_family(tokenizer);
  const auto* const known = std::ranges::find_if(kFimFamilies, [&](const FimFamily& family) {
    return family.prefix == named.prefix && family.suffix == named.suffix && family.middle == named.middle;
  });
  families.insert(families.begin(), known == kFimFamilies.end() ? named : *known);
  return families;
}

FimTemplate detect_template(const Tokenizer& tokenizer) {
  for (const FimFamily& family : families_to_try(tokenizer)) {
    const auto prefix = tokenizer.find_marker(family.prefix);
    const auto suffix = tokenizer.find_marker(family.suffix);
    const auto middle = tokenizer.find_marker(family.middle);
    if (!prefix || !suffix || !middle) continue;
    FimTemplate found{.parts = {{PartKind::kMarker, std::string(family.prefix), *prefix},
                                {PartKind::kPrefix},
                                {PartKind::kMarker, std::string(family.suffix), *suffix},
                                {PartKind::kSuffix},
                                {PartKind::kMarker, std::string(family.middle), *middle}},
                      .middle = middle,
                      .markers = {*prefix, *suffix, *middle}};
    for (const std::string_view name : family.ends) {
      if (const auto id = tokenizer.find_marker(name)) found.end_tokens.push_back(*id);
    }
    found.markers.insert(found.markers.end(), found.end_tokens.begin(), found.end_tokens.end());
    const auto repository = tokenizer.find_marker(family.repository);
    const auto separator = tokenizer.find_marker(family.separator);
    if (repository && separator) {
      found.repository = {*repository, *separator, family.names_file_in_prefix};
      found.markers.push_back(*repository);
    }
    return found;
  }
  return {.parts = {{PartKind::kPrefix}}};
}

}  // namespace

FimTemplate FimTemplate::of(const Tokenizer& tokenizer, std::string_view layout) {
  FimTemplate result = detect_template(tokenizer);
  if (layout.empty()) return result;
  result.parts = read_layout(tokenizer, layout);
  for (const Part& part : result.parts) {
    if (part.kind == PartKind::kMarker) result.markers.push_back(part.marker);
  }
  return result;
}

bool FimTemplate::uses_suffix() const { return std::ranges::count(parts, PartKind::kSuffix, &Part::kind) > 0; }

}  // namespace unspool::text
