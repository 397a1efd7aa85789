#include "tokenizer/pipeline.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace unspool::text {
namespace {

using TokenTest = std::function<bool(TokenId)>;

// A vocabulary may reach a marker by merges too, as CodeLlama's does. Its last character is then encoded apart.
void encode_words(const Words& words, const WordModel& side, const TokenTest& is_plain, std::vector<TokenId>& ids) {
  const auto begin = std::ssize(ids);
  side.encode(words, ids);
  if (!is_plain || std::none_of(ids.begin() + begin, ids.end(), is_plain)) return;
  const std::vector<TokenId> merged(ids.begin() + begin, ids.end());
  ids.resize(begin);
  for (const TokenId id : merged) {
    const std::string_view name = is_plain(id) ? side.vocabulary().text(id).value_or("") : "";
    // The token for unknown characters stands for other text than its name.
    if (name.empty() || words.text().find(name) == std::string_view::npos) {
      ids.push_back(id);
      continue;
    }
    const std::size_t cut = name.size() - last_character(name).size;
    Words part;
    for (const std::string_view half : {name.substr(0, cut), name.substr(cut)}) {
      part.assign(half, false);
      side.encode(part, ids);
    }
  }
}

/// The first of the stretches that ends after `offset`.
std::span<const Span>::iterator first_after(std::span<const Span> stretches, std::size_t offset) {
  return std::ranges::upper_bound(stretches, offset, {}, &Span::end);
}

bool overlaps(std::span<const Span> stretches, Span span) {
  const auto next = first_after(stretches, span.begin);
  return next != stretches.end() && next->begin < span.end;
}

/// Normalises the trusted and the untrusted stretches of `part` one by one, and so knows where the latter end up.
std::string normalize_apart(const Normalizer& normalizer, std::string_view text, Span part, const PieceOptions& options,
                            std::vector<Span>& moved) {
  const std::span<const Span> untrusted = options.untrusted.value_or(std::span<const Span>());
  std::string normalized;
  std::size_t done = part.begin;
  const auto add_up_to = [&](std::size_t end) {
    if (end <= done) return;
    normalized += normalizer.apply(Span{done, end}.of(text), done > part.begin || (options.continues && done == 0));
    done = end;
  };
  for (auto next = first_after(untrusted, part.begin); next != untrusted.end() && next->begin < part.end; ++next) {
    add_up_to(next->begin);
    const std::size_t begin = normalized.size();
    add_up_to(std::min(next->end, part.end));
    moved.push_back({begin, normalized.size()});
  }
  add_up_to(part.end);
  return normalized;
}

}  // namespace

Pipeline Pipeline::load(Field root) {
  Pipeline result;
  result.model = WordModel::load(root["model"]);
  result.normalizer = Normalizer(root.find("normalizer"));
  result.added =
      AddedTokens(AddedToken::load_all(root.find("added_tokens")), result.model->vocabulary(), result.normalizer);
  result.pre_tokenizer = PreTokenizer(steps_of(root.find("pre_tokenizer"), "pretokenizers"));
  result.post_processor = PostProcessor::load(root.find("post_processor"), result.added.id_count());
  result.decoder = Decoder(root.find("decoder"));
  return result;
}

Piece Pipeline::encode(std::string_view text, const WordModel& side, const PieceOptions& options) const {
  TokenTest is_plain;
  if (options.plain || options.untrusted) {
    is_plain = [&](TokenId id) {
      const AddedTokens::Token* token = added.find(id);
      return (token != nullptr && token->special) || std::ranges::count(options.markers, id) > 0;
    };
  }
  const auto stays_text_within = [&](std::span<const Span> untrusted) {
    return [&, untrusted](TokenId id, Span span) {
      if (unmatched == Unmatched::kAll || (unmatched == Unmatched::kSpecial && added.find(id)->special)) return true;
      if (infilling && id == infilling->placeholder_id) return true;
      return is_plain && is_plain(id) && (!options.untrusted || overlaps(untrusted, span));
    };
  };
  std::vector<TokenId> ids;
  Words words;
  // How many ids the last added token or stretch of text gave.
  std::size_t last_word = 0;
  const auto add_token = [&](TokenId id) {
    ids.push_back(id);
    last_word = 1;
  };
  for (const auto& [raw_span, raw_id] :
       added.raw().split(text, stays_text_within(options.untrusted.value_or(std::span<const Span>())))) {
    if (raw_id) {
      add_token(*raw_id);
      continue;
    }
    std::string normalized = normalizer.apply(raw_span.of(text), options.continues && raw_span.begin == 0);
    std::vector<TokenMatcher::Part> parts = added.normalized().split(normalized, stays_text_within({}));
    const auto is_marker = [&](const TokenMatcher::Part& part) { return part.id && is_plain(*part.id); };
    if (options.untrusted && std::ranges::any_of(parts, is_marker)) {
      std::vector<Span> untrusted;
      normalized = normalize_apart(normalizer, text, raw_span, options, untrusted);
      parts = added.normalized().split(normalized, stays_text_within(untrusted));
    }
    for (const auto& [span, id] : parts) {
      if (id) {
        add_token(*id);
        continue;
      }
      const bool is_first = raw_span.begin == 0 && span.begin == 0;
      words.assign(span.of(normalized), is_first);
      words.set_continues(options.continues && is_first);
      pre_tokenizer.apply(words);
      const std::size_t before = ids.size();
      encode_words(words, side, is_plain, ids);
      last_word = ids.size() - before;
    }
  }
  if (last_word > 1 && words.spans().size() > 1) {
    words.keep_last();
    std::vector<TokenId> alone;
    encode_words(words, side, is_plain, alone);
    last_word = std::min(last_word, alone.size());
  }
  return {std::move(ids), last_word};
}

std::optional<std::string_view> Pipeline::visible_token(TokenId id) const {
  const AddedTokens::Token* token = added.find(id);
  if (token == nullptr) return target().visible_text(id);
  if (token->special) return std::nullopt;
  return token->text;
}

}  // namespace unspool::text
