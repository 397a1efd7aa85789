#include "models/pooling/pooled_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "checkpoint/weight_files.h"
#include "models/model.h"

namespace unspool {
namespace {

bool has_architecture(const Config& config, std::string_view ending) {
  return std::ranges::any_of(config.texts("architectures"),
                             [&](const std::string& name) { return name.ends_with(ending); });
}

void check_own_encoder(const Config& config) {
  const Config map = config.section("auto_map");
  for (const char* key : {"AutoModel", "AutoModelForSequenceClassification"}) {
    if (map.has(key)) map.reject(key, "the checkpoint's own code is not run, and may compute something else");
  }
}

/// The output layer goes unused, so it may be missing. Granite would fold that layer's factor into the last norm.
Program build_decoder(const Config& config, const TensorSource& tensors) {
  Program program = build_program(config.with("tie_word_embeddings", true).with("logits_scaling", 1), tensors);
  if (program.has_encoder()) config.reject("model_type", "encoder-decoder families are not implemented as embedders");
  return program;
}

void add_score(ProgramBuilder& b, const Config& config, const TensorSource& tensors, const SentenceFiles& files) {
  const std::size_t named = config.section("id2label").keys().size();
  if (const std::size_t labels = named > 0 ? named : config.size("num_labels", 2); labels != 1) {
    refuse("{}: the classifier has {} labels, but a reranker gives one score", config.origin(), labels);
  }
  const ValueId logit = classify(b, b.last(), config, Module(tensors));
  if (files.score_activation) b.activate(logit, *files.score_activation);
}

void add_dense(ProgramBuilder& b, const DenseModule& dense) {
  if (const int width = b.width_of(b.last()); dense.inputs != width) {
    refuse("{}: in_features is {}, but the module before gives {}", (dense.folder / "config.json").string(),
           dense.inputs, width);
  }
  const WeightFiles weights(dense.folder);
  const ValueId x = b.linear(b.last(), Module(weights)["linear"].linear({dense.outputs, dense.inputs, dense.bias}));
  if (dense.activation) b.activate(x, *dense.activation);
}

}  // namespace

Task usual_task(const std::filesystem::path& folder, const Config& config) {
  if (lists_pooling(folder)) return Task::kEmbed;
  if (!is_encoder(config)) return Task::kGenerate;
  return has_architecture(config, "ForSequenceClassification") ? Task::kRerank : Task::kEmbed;
}

PooledModel build_pooled_model(const std::filesystem::path& folder, const Config& config, const TensorSource& tensors,
                               Task task) {
  check_own_encoder(config);
  SentenceFiles files = SentenceFiles::read(folder, config);
  const Encoder body =
      is_encoder(config) ? build_encoder(config, Module(tensors)) : Encoder{build_decoder(config, tensors)};
  PooledModel model{config.text("model_type"), task, {}, body.positions, files.settings};
  ProgramBuilder b = ProgramBuilder::from_hidden(body.program);
  if (task == Task::kRerank) {
    add_score(b, config, tensors, files);
  } else {
    if (files.pooling.empty()) {
      const bool is_causal = has_architecture(config, "ForCausalLM");
      files.pooling = {is_causal ? op::Pool::Mode::kLast : op::Pool::Mode::kMean};
      model.assumption = fmt::format("no modules.json says how to pool, so a vector is {}, not normalised",
                                     is_causal ? "the last token's" : "the mean of the tokens'");
    }
    b.pool(b.last(), files.pooling);
    for (const DenseModule& dense : files.dense) add_dense(b, dense);
  }
  model.program = b.finish_pooled();
  return model;
}

}  // namespace unspool
