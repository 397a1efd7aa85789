#include "backend/cpu/batch.h"

#include "backend/cpu/kv_cache/head_cache.h"

namespace unspool::cpu {

Batch Batch::of(std::span<const Source> sources) {
  Batch batch;
  for (const Source& source : sources) {
    const auto length = static_cast<int>(source.tokens.size());
    for (int i = 0; i < length; ++i) {
      batch.tokens.push_back(source.tokens[i]);
      batch.positions.push_back(i);
      batch.own_keys.push_back({source.pages.data(), length});
    }
  }
  return batch;
}

Batch Batch::of(std::span<const Span> spans) {
  Batch batch{.spans = spans};
  // The first of the latest spans that have one source, as the beams of a search do.
  const Span* reader = spans.data();
  for (const Span& span : spans) {
    if (span.source_length != reader->source_length || span.source_pages != reader->source_pages) reader = &span;
    batch.first_rows.push_back(batch.count(Rows::kTokens));
    for (const Pick& pick : span.picks) batch.picked_rows.push_back(batch.count(Rows::kTokens) + pick.offset);
    for (int i = 0; i < std::ssize(span.tokens); ++i) {
      batch.tokens.push_back(span.tokens[i]);
      batch.positions.push_back(span.position + i);
      batch.own_keys.push_back({span.pages.data(), span.position + i + 1});
      batch.window_keys.push_back({span.window_pages.data(), span.position + i + 1});
      batch.is_long.push_back(span.is_long);
      batch.source_keys.push_back({reader->source_pages.data(), span.source_length});
    }
  }
  return batch;
}

Batch Batch::of(Texts texts, const int* pages, bool is_causal, int short_context) {
  Batch batch{.texts = texts};
  for (const Text* text : texts) {
    batch.picked_rows.push_back(batch.count(Rows::kTokens) + text->first_pooled);
    for (int i = 0; i < text->length(); ++i) {
      batch.tokens.push_back(text->tokens[i]);
      batch.positions.push_back(i);
      batch.position_ids.push_back(text->position_id(i));
      batch.own_keys.push_back({pages, is_causal ? i + 1 : text->length()});
      batch.is_long.push_back(short_context > 0 && text->length() > short_context);
    }
    pages += ceil_div(text->length(), kPageTokens);
  }
  return batch;
}

}  // namespace unspool::cpu
