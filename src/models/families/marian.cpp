#include <cmath>
#include <cstdint>
#include <vector>

#include "base/fail.h"
#include "models/families.h"
#include "models/families/bart.h"

namespace unspool {
namespace {

/// No file bounds this table, so a config alone must not be able to fill the memory with it.
constexpr std::int64_t kMaxSinusoids = 1 << 26;

/// Sines in the first half of a row, and cosines of the same angles in the second.
Weight sinusoids(const Config& config, int positions, int width) {
  if (std::int64_t{positions} * width > kMaxSinusoids) {
    config.reject("max_position_embeddings",
                  fmt::format("at a width of {} the limit is {}", width, kMaxSinusoids / width));
  }
  const int sines = (width + 1) / 2;
  std::vector<double> divisors(sines);
  for (int i = 0; i < sines; ++i) divisors[i] = std::pow(10000.0, 2.0 * i / width);
  std::vector<float> values;
  values.reserve(static_cast<std::size_t>(positions) * width);
  for (int position = 0; position < positions; ++position) {
    for (int i = 0; i < sines; ++i) values.push_back(static_cast<float>(std::sin(position / divisors[i])));
    for (int i = 0; i < width - sines; ++i) values.push_back(static_cast<float>(std::cos(position / divisors[i])));
  }
  return Weight::from_values({"sinusoids", DType::kF32, positions, width}, values);
}

EncoderDecoderTables read_marian_tables(const Config& config, const Module& output, const BartBody& body) {
  const int vocabulary = config.size("vocab_size", 58101);
  if (config.flag("share_encoder_decoder_embeddings", true)) {
    return read_shared_tables(body.module, output, {vocabulary, body.hidden, body.tied});
  }
  const Weight encoder = body.module["encoder"]["embed_tokens"].embedding(vocabulary, body.hidden);
  const int targets = config.size("decoder_vocab_size", vocabulary);
  const auto [decoder, head] =
      read_table_pair(body.module["decoder"]["embed_tokens"], output, {targets, body.hidden, body.tied});
  return {encoder, decoder, head};
}

}  // namespace

/// BART with fixed positions, which a checkpoint may leave out, and no norm of the embedding.
Program build_marian(const Config& config, const Module& root) {
  const BartBody body = read_bart_body(config, root);
  const EncoderDecoderTables tokens = read_marian_tables(config, root["lm_head"], body);
  std::optional<Weight> computed;
  const auto positions = [&](std::string_view stack) {
    const Module stored = body.module[stack]["embed_positions"];
    if (stored.has_weight()) return stored.embedding(body.context, body.hidden);
    if (!computed) computed = sinusoids(config, body.context, body.hidden);
    return *computed;
  };
  return build_bart_variant(config, root, {tokens, positions("encoder"), positions("decoder")});
}

}  // namespace unspool
