#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/callbacks.h"
#include "unspool/embedding.h"
#include "unspool/request.h"
#include "unspool/result.h"
#include "unspool/stream.h"
#include "unspool/tokenizer.h"

namespace unspool {

/// "auto" and 0 leave a choice to the engine. An explicit choice that cannot be met is an error.
struct EngineOptions {
  /// "auto", "cpu", "cuda", "cuda:N", or "reference": the slow oracle that the others are tested against. A list such
  /// as "cuda:0,cuda:1" or "cuda:0,cpu" splits the layers.
  std::string device = "auto";
  /// The GPU kernels: "auto", "simt" (every card), "mma" (tensor cores) or "wgmma" (Hopper). Naming one asks for a GPU.
  std::string tier = "auto";
  /// The weights' format: "auto", "f32", "f16" or "bf16".
  std::string dtype = "auto";
  int threads = 0;
  /// The most tokens in a sequence, with its prompt, and in an encoder's source. By default the model's own, or less
  /// where that does not fit.
  int context = 0;
  /// The most sequences in a step. Each beam is one. By default 64 on a GPU and 16 on the CPU, with room for 64
  /// beams; 512 and 128 where the model has an encoder, or where the model or the workload asks for beams.
  int max_batch = 0;
  /// A cap on weights, workspace and KV cache together, in bytes. With a GPU it caps that, with what its driver takes.
  std::size_t memory = 0;
  /// The most tokens in a step. Longer prompts are prefilled in chunks.
  int step_tokens = 0;
  /// A cap on the KV cache. It always holds one whole sequence.
  std::size_t cache_tokens = 0;
  /// Lets `model` be a bare config file, which gets random weights. For timing a shape.
  bool allow_random_weights = false;
  /// For a caller that knows all its requests: the engine then takes no more memory than these can use, and refuses a
  /// request that is longer than all of them.
  std::vector<Request> workload;
  /// Makes the constructor throw the InputError of a bad request in `workload`, before the weights are loaded.
  bool refuse_bad_workload = false;
  Callbacks callbacks;
  /// Keeps prompts in the KV cache, so that a request which starts like an earlier one skips that part. It changes no
  /// result. A model with an encoder does without.
  bool prefix_cache = true;
  /// How a prompt and its suffix are joined, for a model whose format is not recognised.
  std::string fim_template;
  /// For people who wait for each reply: the constructor warms the device up and measures its speed, and unless
  /// `step_tokens` is set, prompts go in chunks that take about a tenth of a second at most. Calls of submit() take
  /// turns, where they would otherwise run in order.
  bool interactive = false;
  /// Without a `workload`: sizes the default batch and the KV cache for requests with beams.
  bool expect_beams = false;
  /// Checks guessed tokens beside the next one, where a sequence repeats its prompt, itself or, with `prefix_cache`, a
  /// recent output. It changes no result.
  bool speculate = true;
  /// "none", "fp8", "int8" or "int4": rounds the matrices at load, unless they are quantised already.
  std::string quantize = "none";
  /// A Jinja file that replaces the model's chat template.
  std::string chat_template;
  /// "auto", or "fp8", which halves the KV cache's memory, costs quality, and asks for a GPU.
  std::string cache_dtype = "auto";
  /// "generate", "embed", "rerank", or "auto" for what the model's files say. Only a decoder can do two of them.
  std::string task = "auto";
  /// What load_engines() leaves this model. It caps memory as `memory` does, but is no leave to fill all of it.
  std::size_t memory_share = 0;
  /// A small model with the same tokenizer, which guesses tokens for `speculate`.
  std::string draft;
  /// In place of `memory`: a cap for each name in `device`.
  std::vector<std::size_t> device_memory;
  /// How many layers each name in `device` takes. Empty goes by free memory.
  std::vector<int> layers;
  /// Which experts a GPU leaves in host memory: "auto" for those that it has no room for, "on", "off", or a number of
  /// layers.
  std::string cpu_experts = "auto";
};

struct EngineInfo {
  /// The config's model_type, such as "llama".
  std::string family;
  /// Such as "cpu", "cuda:0" or "cuda:0,cpu".
  std::string device;
  /// Such as "avx2" or "mma".
  std::string tier;
  std::string dtype;
  int vocabulary = 0;
  int context = 0;
  int max_batch = 0;
  bool has_tokenizer = false;
  /// What the engine allocated on its GPUs, or on the CPU if it has none.
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t cache_bytes = 0;
  /// The prompt is then a source, and it and the generated sequence may each fill the context.
  bool has_encoder = false;
  /// How many ids a prompt may use. It differs from `vocabulary` where an encoder has its own.
  int prompt_vocabulary = 0;
  /// For one short sequence, as measured under EngineOptions::interactive, and otherwise 0.
  double prompt_tokens_per_s = 0;
  double decode_tokens_per_s = 0;
  /// The tokens in a page of the KV cache. Prompts are reused in whole pages.
  int page_tokens = 0;
  /// The most prompt tokens in a step.
  int chunk_tokens = 0;
  /// "none", or the formats of the quantised matrices, the commonest first, such as "int8" or "Q4_K+Q6_K".
  std::string quantize = "none";
  /// How many weights a token is multiplied by. Of a layer's experts, only those that it meets count.
  std::int64_t active_weights = 0;
  /// "generate", "embed" or "rerank".
  std::string task = "generate";
  /// The length of an embedding model's vectors, 1 for a reranker, and otherwise 0.
  int dimensions = 0;
  /// For a model that is not on one device: the flags that place it the same way again.
  std::string placement;
  /// What a model on a GPU keeps in host memory: experts, or the CPU's layers.
  std::size_t host_bytes = 0;
  /// The share of such a model's layers that the CPU runs.
  double cpu_share = 0;
};

/// Counts since the engine started, and its present load. They include every token that a stream has given.
struct EngineStats {
  std::int64_t steps = 0;
  /// Tokens that went through the model, replayed ones too.
  std::int64_t computed_tokens = 0;
  /// How often a sequence gave up its KV cache pages, to be computed again.
  std::int64_t preemptions = 0;
  /// Of the requests that have started to run, and how many of them the prefix cache supplied.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  /// A step of a beam search counts as one.
  std::int64_t generated_tokens = 0;
  /// A request is one sequence until its prompt is computed, and a beam search stays one.
  int running_sequences = 0;
  int waiting_sequences = 0;
  /// Pages that sequences hold, pages that only the prefix cache keeps, and all that there are.
  int used_pages = 0;
  int cached_pages = 0;
  int total_pages = 0;
  /// Guessed tokens that went through the model, and how many of them became output.
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;
  /// The pages of the layers with a sliding window, and the recurrent states, that sequences hold and that there are.
  int used_window_pages = 0;
  int total_window_pages = 0;
  int used_states = 0;
  int total_states = 0;
};

class Pooler;

/// A loaded model, with the thread that runs its requests in batches. All calls are thread-safe. A request's tokens and
/// log-probabilities do not depend on what else runs.
class Engine {
 public:
  /// `model` is a folder, a GGUF file or a hub name. Throws InputError for a wrong option or a bad checkpoint, and
  /// Error for a failure of the network or the device, or too little memory.
  explicit Engine(std::string_view model, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  /// Cancels what still runs.
  ~Engine();

  const EngineInfo& info() const;
  EngineStats stats() const;

  /// Queues a request. A bad one fails alone: its stream throws the InputError.
  Stream submit(const Request& request);
  /// Queues requests at once, so that they start in the same step as far as they fit.
  std::vector<Stream> submit(std::span<const Request> requests);
  /// For a server: queues the requests of one call, which takes turns with other calls. They share cached prompts and
  /// drafts only with those of the same `client`. The first bad one throws its InputError, and none is queued.
  std::vector<Stream> submit_for(std::string_view client, std::span<const Request> requests);

  /// Waits for the result. Throws InputError for a bad request, and Error for one that failed while it ran.
  Result generate(const Request& request);

  /// For the tasks "embed" and "rerank": tokenizes, and queues the texts, which take turns with those of other calls.
  /// Throws InputError for a bad request. A text's result does not depend on what else runs.
  PendingTexts submit_texts(const TextRequest& request);
  /// These two wait for the result, and throw as generate() does.
  Embeddings embed(std::vector<Prompt> texts, const TextOptions& options = {});
  Embeddings rerank(std::string query, std::vector<Prompt> documents, const TextOptions& options = {});

  /// Whether the device has failed. Every request then fails with the reason.
  bool failed() const;

  /// Empty for a model without one.
  const std::optional<Tokenizer>& tokenizer() const;

 private:
  struct Impl;
  /// One of these two is set.
  std::unique_ptr<Impl> impl_;
  std::unique_ptr<Pooler> pooler_;
};

/// Loads several models, and divides the device's memory, or EngineOptions::memory, between them. With more than one,
/// EngineOptions::context only lowers a model's own.
std::vector<Engine> load_engines(std::span<const std::string> models, const EngineOptions& options = {});

}  // namespace unspool
