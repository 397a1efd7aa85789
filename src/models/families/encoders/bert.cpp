#include "models/families/encoders/bert.h"

#include <algorithm>
#include <array>

#include "models/layers/blocks.h"
#include "models/layers/distance_buckets.h"
#include "models/settings.h"

namespace unspool {
namespace {

enum class BertKind { kBert, kRoberta, kMpnet };

struct BertFamily {
  std::string_view model_type;
  BertKind kind;
  /// The module that a checkpoint with a head keeps the encoder in.
  std::string_view body;
  int vocabulary;
};

constexpr std::array kBertFamilies = {
    BertFamily{"bert", BertKind::kBert, "bert", 30522},
    BertFamily{"mpnet", BertKind::kMpnet, "mpnet", 30527},
    BertFamily{"roberta", BertKind::kRoberta, "roberta", 50265},
    BertFamily{"xlm-roberta", BertKind::kRoberta, "roberta", 30522},
};

const BertFamily* find_bert_family(const Config& config) {
  const auto* const found = std::ranges::find(kBertFamilies, config.text("model_type"), &BertFamily::model_type);
  return found == kBertFamilies.end() ? nullptr : found;
}

Module bert_body(const BertFamily& family, const Module& root) {
  return root["embeddings.word_embeddings"].has_weight() ? root : root[family.body];
}

void check_bert_settings(const Config& config) {
  require_text(config, "position_embedding_type", "absolute");
  for (const std::string_view key : {"is_decoder", "add_cross_attention"}) {
    if (config.flag(key, false)) config.reject(key, "this family is implemented as an encoder alone");
  }
  if (!config.section("pruned_heads").keys().empty()) {
    config.reject("pruned_heads", "layers that differ in shape are not implemented");
  }
}

/// Files that were converted from TensorFlow keep its names.
Normalization bert_norm(const Module& module, int width, float epsilon) {
  using enum TensorRequest::Use;
  if (!module.has("gamma")) return module.layer_norm(width, epsilon);
  return {op::Norm::Kind::kLayer, module.tensor({"gamma", {width}, kGain}), module.tensor({"beta", {width}, kBias}),
          epsilon};
}

/// The positions plus each token type in turn, so that one look-up serves both.
Weight typed_positions(const Weight& positions, const Weight& types) {
  const std::vector<float> plain = positions.to_floats();
  const std::vector<float> added = types.to_floats();
  const std::size_t width = types.columns();
  std::vector<float> sums;
  for (std::size_t first = 0; first < added.size(); first += width) {
    for (std::size_t i = 0; i < plain.size(); ++i) sums.push_back(plain[i] + added[first + i % width]);
  }
  return Weight::from_values({positions.name(), DType::kF32, positions.rows() * types.rows(), types.columns()}, sums);
}

/// MPNet takes 32 buckets, however many rows the table has.
Locality mpnet_locality(const Config& config, const Module& encoder, int heads) {
  constexpr DistanceBuckets kBuckets{.count = 32, .max_distance = 128};
  constexpr std::string_view kKey = "relative_attention_num_buckets";
  const int rows = config.size(kKey, kBuckets.count);
  if (rows < kBuckets.count) config.reject(kKey, "the model looks up 32");
  const Weight table = encoder["relative_attention_bias"].embedding(rows, heads);
  return {.distance_bias = table.gather_rows(kBuckets.by_distance(/*both_ways=*/true))};
}

}  // namespace

bool is_encoder(const Config& config) { return find_bert_family(config) != nullptr; }

Encoder build_encoder(const Config& config, const Module& root) {
  const BertFamily& family = *find_bert_family(config);
  const bool is_mpnet = family.kind == BertKind::kMpnet;
  check_bert_settings(config);
  const Module body = bert_body(family, root);
  const int hidden = config.size("hidden_size", 768);
  const int layers = config.size("num_hidden_layers", 12, kMaxLayers);
  const LinearShape up{config.size("intermediate_size", 3072), hidden, true};
  const AttentionShape shape = read_plain_heads(config, "num_attention_heads", 12, hidden);
  const Activation activation = read_activation(config, "hidden_act", "gelu");
  const auto epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-12));
  const Locality locality = is_mpnet ? mpnet_locality(config, body["encoder"], shape.heads) : Locality{};

  const Module tables = body["embeddings"];
  const int rows = config.size("max_position_embeddings", 512);
  PositionRule rule;
  if (family.kind != BertKind::kBert) rule.pad = is_mpnet ? 1 : config.count("pad_token_id", 1);
  if (rule.pad >= rows - 1) config.reject("max_position_embeddings", "positions start after pad_token_id");
  Weight positions = tables["position_embeddings"].embedding(rows, hidden);
  if (!is_mpnet) {
    const Weight types = tables["token_type_embeddings"].embedding(config.size("type_vocab_size", 2), hidden);
    positions = typed_positions(positions, types.slice_rows(0, std::min<std::int64_t>(types.rows(), 2)));
    if (types.rows() > 1) rule.type_rows = rows;
  }

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) {
    return b.norm(x, bert_norm(module["LayerNorm"], hidden, epsilon));
  };
  const Weight words = tables["word_embeddings"].embedding(config.size("vocab_size", family.vocabulary), hidden);
  ValueId x = b.embed_tokens(words, Rows::kSource);
  x = norm(b.add(x, b.embed_positions(positions, Rows::kSource)), tables);
  for (int i = 0; i < layers; ++i) {
    const Module layer = body["encoder.layer"][i];
    const auto read = [&](std::string_view usual, std::string_view in_mpnet) {
      return layer["attention"][is_mpnet ? in_mpnet : usual].linear({hidden, hidden, true});
    };
    const Qkv qkv = Qkv{read("self.query", "attn.q"), read("self.key", "attn.k"), read("self.value", "attn.v")};
    const Projection output = read("output.dense", "attn.o");
    x = b.add(attend(b, x, {qkv, output, shape, std::nullopt, locality}), x);
    x = norm(x, layer[is_mpnet ? "attention" : "attention.output"]);
    x = b.add(feed_forward(b, x, read_plain_mlp(layer, {"intermediate.dense", "output.dense"}, up, activation)), x);
    x = norm(x, layer["output"]);
  }
  return {b.finish_hidden({.max_context = rows - (rule.pad ? *rule.pad + 1 : 0), .fits_f16 = true}), rule};
}

ValueId classify(ProgramBuilder& b, ValueId hidden, const Config& config, const Module& root) {
  const BertFamily& family = *find_bert_family(config);
  const bool is_bert = family.kind == BertKind::kBert;
  const int width = b.width_of(hidden);
  const Module dense = is_bert ? bert_body(family, root)["pooler.dense"] : root["classifier.dense"];
  const ValueId first = b.pool(hidden, {op::Pool::Mode::kFirst});
  const ValueId x = b.activate(b.linear(first, dense.linear({width, width, true})), Activation::kTanh);
  return b.linear(x, root[is_bert ? "classifier" : "classifier.out_proj"].linear({1, width, true}));
}

}  // namespace unspool
