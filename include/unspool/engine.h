#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/callbacks.h"
#include "unspool/request.h"
#include "unspool/result.h"
#include "unspool/stream.h"

namespace unspool {

/// "auto" and 0 leave a choice to the engine. An explicit choice that cannot be met is an error.
struct EngineOptions {
  /// "auto", "cpu", "cuda", "cuda:N", or "reference": the slow oracle that the others are tested against.
  std::string device = "auto";
  /// The GPU kernels: "auto", "simt" (every card), "mma" (tensor cores) or "wgmma" (Hopper). Naming one asks for a GPU.
  std::string tier = "auto";
  /// The weights' format: "auto", "f32", "f16" or "bf16".
  std::string dtype = "auto";
  int threads = 0;
  /// The most tokens in a sequence, with its prompt, and in an encoder's source. By default the model's own, or less
  /// where that does not fit.
  int context = 0;
  /// The most sequences that run at once. Each beam is one. By default 64 on a GPU and 16 on the CPU, with room for 64
  /// beams; 512 and 128 where the model has an encoder, or where the model or the workload asks for beams.
  int max_batch = 0;
  /// A cap on weights, workspace and cache together, in bytes.
  std::size_t memory = 0;
  /// The most tokens in a step. Longer prompts are computed in chunks.
  int step_tokens = 0;
  /// A cap on the cache. It always holds one whole sequence.
  std::size_t cache_tokens = 0;
  /// Lets `model` be a bare config file, which gets random weights. For timing a shape.
  bool allow_random_weights = false;
  /// For a caller that knows all its requests: the engine then takes no more memory than these can use, and refuses a
  /// request that is longer than all of them.
  std::vector<Request> workload;
  /// Makes the constructor throw the InputError of a bad request in `workload`, before the weights are loaded.
  bool refuse_bad_workload = false;
  Callbacks callbacks;
};

struct EngineInfo {
  /// The config's model_type, such as "llama".
  std::string family;
  /// Such as "cpu" or "cuda:0".
  std::string device;
  /// Such as "avx2" or "mma".
  std::string tier;
  std::string dtype;
  int vocabulary = 0;
  int context = 0;
  int max_batch = 0;
  bool has_tokenizer = false;
  /// What the engine allocated on its device.
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t cache_bytes = 0;
  /// The prompt is then a source, and it and the generated sequence may each fill the context.
  bool has_encoder = false;
  /// How many ids a prompt may use. It differs from `vocabulary` where an encoder has its own.
  int prompt_vocabulary = 0;
};

/// Counts since the engine started.
struct EngineStats {
  std::int64_t steps = 0;
  /// Tokens that went through the model, replayed ones too.
  std::int64_t computed_tokens = 0;
  /// How often a sequence gave up its cache pages, to be computed again.
  std::int64_t preemptions = 0;
};

/// A loaded model, with the thread that runs its requests in batches. All calls are thread-safe. A request's tokens and
/// log-probabilities do not depend on what else runs.
class Engine {
 public:
  /// `model` is a folder or a hub name. Throws InputError for a wrong option or a bad checkpoint, and Error for a
  /// failure of the network or the device, or too little memory.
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

  /// Waits for the result. Throws InputError for a bad request, and Error for one that failed while it ran.
  Result generate(const Request& request);

  /// Whether the device has failed. Every request then fails with the reason.
  bool failed() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace unspool
