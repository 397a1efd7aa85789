#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/tensor_source.h"
#include "models/gguf/architectures.h"
#include "models/gguf/names.h"

namespace unspool::gguf {

/// A file's tensors under the names of transformers, and as it holds them. Quantised matrices keep their format. Both
/// arguments must outlive it, and it serves one thread.
class Tensors final : public TensorSource {
 public:
  Tensors(const GgufFile& file, const Conversion& conversion) : file_(file), conversion_(conversion) {}

  bool contains(const std::string& name) const override;
  Weight get(const TensorRequest& request) const override;
  std::vector<Weight> get_stack(const TensorRequest& request) const override;
  Weight get_transposed(const TensorRequest& request) const override;

  /// Refuses a tensor, or rows of one, that nothing asked for: a result without it would be wrong.
  void check_all_used() const;

 private:
  struct Opened {
    Weight weight;
    std::int64_t values_used = 0;

    std::int64_t values() const { return weight.rows() * weight.columns(); }
  };

  const GgufTensor* find(const std::string& name) const;
  Opened& open(const std::string& name, const GgufTensor& tensor) const;
  /// The request's rows, in the file's order.
  Weight cut(const TensorRequest& request, const Place& place) const;
  /// Where the file rightly has nothing, the value of each number.
  std::optional<float> filler_of(const Place& place) const;
  Weight restore(const Weight& weight, Change change) const;

  const GgufFile& file_;
  const Conversion& conversion_;
  mutable std::map<std::string, Opened, std::less<>> opened_;
};

}  // namespace unspool::gguf
