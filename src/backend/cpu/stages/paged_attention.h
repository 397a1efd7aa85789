#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/stages/stage.h"

namespace unspool::cpu {

/// Attention over one layer of the KV cache, shared out among the threads.
class PagedAttention {
 public:
  struct Operands {
    /// One for each row.
    std::span<const KeyRange> keys;
    /// A row starts with its query heads.
    MatrixView queries;
    MatrixView output;
    /// thread_floats() for each thread.
    float* scratch;
    /// For a latent: the end of each query head, which `queries` then lacks.
    MatrixView rotated_queries;
  };

  PagedAttention(const AttentionShape& shape, int layer, const Locality& locality = {});

  std::ptrdiff_t thread_floats() const { return stride_for(shape_.head_size) * (kQueryRows + kAttentionRows); }
  void run(Machine& machine, const Operands& operands);

 private:
  /// Room for a bundle's queries as rows, or as whole panels.
  static constexpr int kQueryRows = round_up(kAttentionRows, kRowPadding);

  /// One thread's task: queries of one KV head, in rows that read the same pages. Query q is member q % group_ of the
  /// head's group, in row q / group_.
  struct Bundle {
    int kv_head;
    int first_query;
    int queries;
  };

  void list_bundles(std::span<const KeyRange> keys, int threads);
  void attend(const Machine& machine, const Operands& operands, const Bundle& bundle, int thread) const;
  /// How far each head's biases go on either side of distance 0.
  std::ptrdiff_t padded_reach() const { return reach_ + kKeyBlock; }

  AttentionShape shape_;
  /// Query heads for each KV head.
  int group_;
  int layer_;
  int window_;
  int reach_ = 0;
  /// [heads, 2 * padded_reach() + 1], or empty.
  std::vector<float> biases_;
  /// One for each head.
  std::vector<float> sinks_;
  std::vector<Bundle> bundles_;
};

}  // namespace unspool::cpu
