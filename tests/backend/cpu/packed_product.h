#pragma once

#include <algorithm>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/kernels.h"

namespace unspool::cpu {

/// Each tier, with and without VNNI where the processor has it.
inline std::vector<Kernels> all_kernels() {
  std::vector<Kernels> all;
  for (const bool vnni : {true, false}) {
    for (const Kernels& kernels : supported_kernels(vnni)) {
      if (kernels.vnni == vnni) all.push_back(kernels);
    }
  }
  return all;
}

inline std::string label_of(const Kernels& kernels) {
  return std::string(kernels.tier) + (kernels.vnni ? "_vnni" : "");
}

inline std::vector<float> normal_values(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// A quantised matrix as the kernels have it, and its products.
class PackedProduct {
 public:
  /// The inputs of one integer sum.
  struct Term {
    int first;
    float scale;
    std::vector<int> codes;
  };

  PackedProduct(const Kernels& kernels, const Weight& weight, quant::WeightFormat format,
                const float* importance = nullptr, bool has_short_sums = false)
      : kernels_(kernels),
        layout_(format, static_cast<int>(weight.columns())),
        matrix_{.outputs = static_cast<int>(weight.rows()),
                .depth = static_cast<int>(weight.columns()),
                .panel_width = kernels.panel_width,
                .codes = &layout_},
        storage_(matrix_.bytes()) {
    layout_.has_short_sums = has_short_sums;
    matrix_.data = storage_.data();
    ThreadPool pool(1);
    matrix_.pack(weight, pool, {kernels.quantise_weights, importance});
  }
  PackedProduct(const PackedProduct&) = delete;
  PackedProduct& operator=(const PackedProduct&) = delete;

  const PackedMatrix& matrix() const { return matrix_; }

  /// Gives [rows, outputs].
  std::vector<float> multiply(std::span<const float> inputs) {
    const std::size_t depth = matrix_.depth;
    const auto rows = static_cast<int>(inputs.size() / depth);
    inputs_.assign(inputs.begin(), inputs.end());
    blocks_.assign(rows * QuantisedRows::row_bytes(matrix_.depth), {});
    quantised_ = QuantisedRows(blocks_.data(), rows, layout_);
    for (int row = 0; row < rows && !layout_.is_float; ++row) {
      kernels_.quantise(inputs.subspan(row * depth, depth), layout_, quantised_.from_row(row));
    }

    const std::ptrdiff_t stride = round_up(matrix_.outputs, kRowPadding);
    std::vector<float> padded(rows * stride, std::numeric_limits<float>::quiet_NaN());
    const MatrixView output{padded.data(), stride};
    kernels_.linear({.weight = &matrix_,
                     .input = {inputs_.data(), matrix_.depth},
                     .quantised_input = quantised_,
                     .output = output,
                     .rows = rows,
                     .end_panel = matrix_.panels()});
    std::vector<float> results;
    for (int row = 0; row < rows; ++row) {
      results.insert(results.end(), output.row(row), output.row(row) + matrix_.outputs);
    }
    return results;
  }

  /// A row of the last inputs, in the order of the sums: each chunk's blocks, and then its remainders.
  std::vector<Term> terms_of(int row) const {
    std::vector<Term> terms;
    const auto add_block = [&](int index, const std::byte* at) {
      const int size = layout_.sum_depth;
      for (int k = 0; k < kBlockDepth; k += size, at += sizeof(InputHeader) + size) {
        const InputHeader& header = header_at(at);
        terms.push_back({index * kBlockDepth + k, header.scale, {header.codes(), header.codes() + size}});
      }
    };
    const Remainders& remainders = quantised_.remainders(row);
    for (int first = 0; first < quantised_.blocks(); first += quantised_.chunk_blocks()) {
      const int end = std::min(first + quantised_.chunk_blocks(), quantised_.blocks());
      for (int index = first; index < end; ++index) add_block(index, quantised_.block(index, row));
      for (int i = 0; i < remainders.count; ++i) {
        const int index = remainders.blocks[i];
        if (index >= first && index < end) add_block(index, remainders.inputs[i].data());
      }
    }
    return terms;
  }

  /// The values that stood for a row of the last inputs.
  std::vector<double> rounded_inputs(int row) const {
    const auto given = inputs_.begin() + std::ptrdiff_t{row} * matrix_.depth;
    if (layout_.is_float) return {given, given + matrix_.depth};
    std::vector<double> rounded(round_up(matrix_.depth, kBlockDepth));
    for (const auto& [first, scale, codes] : terms_of(row)) {
      for (std::size_t i = 0; i < codes.size(); ++i) rounded[first + i] += codes[i] * double{scale};
    }
    rounded.resize(matrix_.depth);
    return rounded;
  }

 private:
  Kernels kernels_;
  CodeLayout layout_;
  PackedMatrix matrix_;
  std::vector<std::byte> storage_;
  std::vector<float> inputs_;
  std::vector<std::byte> blocks_;
  QuantisedRows quantised_;
};

}  // namespace unspool::cpu
