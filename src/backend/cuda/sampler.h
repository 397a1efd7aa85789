#pragma once

// The back end's side of sampling: turns picks and searches into the input of the sampling kernels, and their
// output into choices.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backend/step.h"
#include "gpu/sampling/job.h"

namespace unspool::cuda {

/// All that decides which kernels the sampler of a pass launches, and with what arguments.
struct SamplerShape {
  /// Enough for any pass of so many picks.
  static SamplerShape largest(int picks, int vocabulary);

  /// Of the sampler's part of the pass's input: a multiple of 16.
  std::size_t bytes() const;

  /// Rows of logits.
  int picks = 0;
  /// Of rules, masks and searches.
  int words = 0;
  bool summary = false;
  bool histogram = false;
  bool draw = false;
  bool alternatives = false;
  bool beams = false;
  /// The masks lie in LateMasks, and the sampler is launched apart from the layers once they do.
  bool late_masks = false;

  auto operator<=>(const SamplerShape&) const = default;
};

/// Whether a pick reads its history, and so needs its sequence's pages.
bool reads_history(const Pick& pick);

/// The sampler's part of a pass, on the host. Pick number i reads row i of the logits.
class SamplerInput {
 public:
  struct Place {
    /// Which of the Sampler's results receives the choice.
    int result = 0;
    /// Where the sequence's pages start in the pass's page list, if the pick reads its history.
    int page_list = 0;
    /// Needed whenever needs_history().
    int history_length = 0;
    /// In a step with late masks, the word of LateMasks at which the pick's mask would start.
    int late_mask = gpu::sampling::kNone;
  };

  /// `choosable` is at most the vocabulary.
  explicit SamplerInput(int choosable);

  void add_pick(const Pick& pick, const Place& place);
  /// Makes the last search.spans() picks the beams of a search.
  void add_search(const BeamStep& search);
  /// Fills up to `picks` with rows that have no effect, and rounds the other counts up, so that few graphs serve.
  void fill_buckets(int picks);

  SamplerShape shape() const;
  /// Writes shape().bytes() bytes.
  void write(char* to) const;

 private:
  /// The words for this object. append() adds them, unless an earlier pick has the same object.
  template <class Append>
  gpu::sampling::WordRange shared_words(const void* object, Append append);
  gpu::sampling::WordRange append_rules(const Rules& rules);

  int choosable_;
  bool has_late_masks_ = false;
  std::vector<gpu::sampling::Row> rows_;
  std::vector<int> words_;
  std::unordered_map<const void*, gpu::sampling::WordRange> shared_;
  /// Saves a search's beams the look-up.
  std::pair<const void*, gpu::sampling::WordRange> last_shared_;
};

/// What one step leaves on the device for the next, each with an entry for every slot. Sampler writes the token of a
/// pick with a slot, and all three for each beam of a search. It reads a beam's score in a search's later steps.
struct SlotState {
  int* tokens = nullptr;
  int* parents = nullptr;
  float* scores = nullptr;
};

/// The sampler's memory and launches.
class Sampler {
 public:
  struct Operands {
    /// [picks][padded(vocabulary)], which the sampler may overwrite.
    float* logits = nullptr;
    /// What SamplerInput wrote, on the device.
    const char* input = nullptr;
    /// The pass's page list, and the id of each token in the KV cache as [page][kPageTokens].
    const int* pages = nullptr;
    const int* cached_tokens = nullptr;
    SlotState slots;
    const std::uint32_t* late_masks = nullptr;
  };

  /// Takes device scratch, which must start as zeros. It is called once to measure, and once to place.
  void carve(gpu::Carver& carver, int picks, int vocabulary, int choosable);
  /// Allocates host memory that the kernels write, for so many picks in flight. A search's are consecutive.
  void allocate_results(int results);

  void enqueue(const gpu::Queue& queue, const SamplerShape& shape, const Operands& operands) const;

  /// Once the step is done. `search_width` is 0 unless this is the choice of a search's first span.
  Choice choice(int result, int alternatives, int search_width) const;

 private:
  int vocabulary_ = 0;
  int choosable_ = 0;
  gpu::sampling::Scratch scratch_;
  gpu::Buffer result_memory_;
  gpu::sampling::Results results_;
};

}  // namespace unspool::cuda
