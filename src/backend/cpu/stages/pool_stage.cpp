#include "backend/cpu/stages/pool_stage.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace unspool::cpu {
namespace {

class PoolStage final : public Stage {
 public:
  explicit PoolStage(fused::Pool pool) : pool_(std::move(pool)) {}

  void run(Machine& machine, const RowRange& rows) override {
    const int width = rows.width / static_cast<int>(pool_.modes.size());
    machine.pool.run(rows.count, 1, [&](Share share) {
      for (int index = share.begin; index < share.end; ++index) {
        const MatrixView input = machine.values[pool_.input].from_row(machine.batch.picked_rows[index]);
        float* output = rows.output.row(index);
        for (const Mode mode : pool_.modes) {
          pool(machine.kernels, mode, *machine.batch.texts[index], input, {output, output + width});
          output += width;
        }
      }
    });
  }

 private:
  using Mode = fused::Pool::Mode;

  /// `input` starts with the first row that is pooled.
  static void pool(const Kernels& kernels, Mode mode, const Text& text, MatrixView input, std::span<float> output) {
    const int count = text.length() - text.first_pooled;
    const auto width = static_cast<int>(output.size());
    if (mode == Mode::kFirst || mode == Mode::kLast || mode == Mode::kMax) {
      std::copy_n(input.row(mode == Mode::kLast ? count - 1 : 0), width, output.begin());
      for (int row = 1; mode == Mode::kMax && row < count; ++row) {
        for (int i = 0; i < width; ++i) output[i] = std::max(output[i], input.row(row)[i]);
      }
      return;
    }
    std::ranges::fill(output, 0.F);
    double weights = 0;
    for (int row = 0; row < count; ++row) {
      const auto weight = static_cast<float>(mode == Mode::kWeightedMean ? text.first_pooled + row + 1 : 1);
      kernels.elementwise(
          {.input = input.row(row), .output = output.data(), .width = width, .addend = output.data(), .scale = weight});
      weights += weight;
    }
    const auto divisor = static_cast<float>(mode == Mode::kRootMean ? std::sqrt(weights) : weights);
    for (float& value : output) value /= divisor;
  }

  fused::Pool pool_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::Pool& pool, WeightStore& /*weights*/) {
  return std::make_unique<PoolStage>(pool);
}

}  // namespace unspool::cpu
