#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/system/region.h"
#include "backend/quant/quantisation.h"

namespace unspool::cpu {

/// Owns a model's weights. Matrices are listed first and packed later, so that their size is known before any is read.
class WeightStore {
 public:
  /// The type and the quantisation, where given, are for matrices of floats. The plan must last until pack().
  WeightStore(const Plan& plan, std::optional<DType> type, std::optional<Quantisation> quantisation,
              const Kernels& kernels)
      : plan_(&plan), type_(type), quantisation_(quantisation), kernels_(kernels) {}

  /// Lists a matrix of one part, which has no data until pack(). Tied weights give the same matrix.
  const PackedMatrix& matrix(const Weight& weight, bool gated = false);
  /// Padded fp32 values, or null for no weight. A bias follows the columns of its matrix.
  const float* vector(const std::optional<Weight>& weight, const PackedMatrix* bias_of = nullptr);

  int panel_width() const { return kernels_.panel_width; }
  std::size_t bytes() const { return matrix_bytes_ + vector_bytes_; }
  /// What bytes() would be with this quantisation. Only before pack().
  std::size_t bytes_with(Quantisation quantisation) const;
  /// The number of values in all matrices. Only before pack().
  std::size_t parameters() const;
  /// The greatest depth of any matrix.
  int depth() const;
  bool has_integer_products() const;
  /// Returns the memory of all matrices.
  std::span<std::byte> pack(ThreadPool& pool);

 private:
  struct Entry {
    Weight source;
    std::size_t offset;
    PackedMatrix* matrix;
  };

  const Plan* plan_;
  std::optional<DType> type_;
  std::optional<Quantisation> quantisation_;
  Kernels kernels_;
  std::vector<Entry> unpacked_;
  /// By the weight's identity, and whether it is gated.
  std::map<std::pair<const void*, bool>, const PackedMatrix*> listed_;
  std::deque<PackedMatrix> matrices_;
  std::deque<CodeLayout> layouts_;
  std::deque<std::vector<float>> vectors_;
  std::size_t matrix_bytes_ = 0;
  std::size_t vector_bytes_ = 0;
  std::optional<Region> memory_;
};

}  // namespace unspool::cpu
