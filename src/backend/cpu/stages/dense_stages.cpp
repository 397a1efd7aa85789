#include "backend/cpu/stages/dense_stages.h"

#include <algorithm>

namespace unspool::cpu {
namespace {

template <class Body>
void for_each_row(Machine& machine, const RowRange& rows, int width, const Body& body) {
  machine.pool.run(rows.count, row_grain(width), [&](Share share) {
    for (int i = share.begin; i < share.end; ++i) body(rows.first + i, rows.output.row(i));
  });
}

class Embed final : public Stage {
 public:
  Embed(const fused::Embed& embed, WeightStore& weights)
      : tokens_(&weights.matrix(embed.tokens)),
        positions_(embed.positions ? &weights.matrix(*embed.positions) : nullptr),
        scale_(embed.scale) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, tokens_->depth, [&](int row, float* output) {
      std::fill_n(output, tokens_->depth, 0.F);
      tokens_->add_row(machine.batch.tokens[row], output);
      for (float& value : std::span(output, tokens_->depth)) value *= scale_;
      if (positions_ != nullptr) positions_->add_row(machine.batch.positions[row], output);
    });
  }

 private:
  const PackedMatrix* tokens_;
  const PackedMatrix* positions_;
  float scale_;
};

class Norm final : public Stage {
 public:
  Norm(const fused::Norm& norm, WeightStore& weights)
      : input_(norm.input),
        task_{.width = static_cast<int>(norm.gain.rows()),
              .centred = norm.kind == fused::Norm::Kind::kLayer,
              .epsilon = norm.epsilon,
              .gain = weights.vector(norm.gain),
              .bias = weights.vector(norm.bias)} {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, task_.width, [&](int row, float* output) {
      NormTask task = task_;
      task.input = machine.values[input_].row(row);
      task.output = output;
      machine.kernels.norm(task);
    });
  }

 private:
  ValueId input_;
  NormTask task_;
};

class Linear final : public Stage {
 public:
  Linear(const fused::Linear& linear, WeightStore& weights)
      : input_(linear.input),
        addend_(linear.addend),
        activation_(linear.activation),
        weight_(&weights.matrix(linear.weight, linear.gated)),
        bias_(weights.vector(linear.bias, weight_)) {}

  /// Threads share out strips of two panels. Rows are cut too where there are too many for a task, or too few strips to
  /// keep all threads busy to the end.
  void run(Machine& machine, const RowRange& rows) override {
    constexpr int kStripsForEachThread = 8;
    constexpr int kFewestRows = 4 * kTileRows;
    const int strips = ceil_div(weight_->panels(), 2);
    const int wanted_blocks = ceil_div(kStripsForEachThread * machine.pool.size(), strips);
    const int blocks = std::max(ceil_div(rows.count, kLinearRows), std::min(wanted_blocks, rows.count / kFewestRows));
    const int block_rows = round_up(ceil_div(rows.count, blocks), kTileRows);
    const MatrixView input = machine.values[input_].from_row(rows.first);
    const MatrixView addend = addend_ ? machine.values[*addend_].from_row(rows.first) : MatrixView{};
    const bool has_codes = weight_->bits != 0;
    const QuantisedRows quantised = has_codes ? quantise(machine, input, rows.count) : QuantisedRows();

    machine.pool.run(ceil_div(rows.count, block_rows) * strips, 1, [&](Share share) {
      for (int item = share.begin; item < share.end;) {
        const int row = item / strips * block_rows;
        const int strip = item % strips;
        const int count = std::min(share.end - item, strips - strip);
        machine.kernels.linear({.weight = weight_,
                                .bias = bias_,
                                .activation = activation_,
                                .input = input.from_row(row),
                                .quantised_input = has_codes ? quantised.from_row(row) : quantised,
                                .addend = addend.from_row(row),
                                .output = rows.output.from_row(row),
                                .rows = std::min(block_rows, rows.count - row),
                                .first_panel = 2 * strip,
                                .end_panel = std::min(2 * (strip + count), weight_->panels())});
        item += count;
      }
    });
  }

 private:
  QuantisedRows quantise(Machine& machine, MatrixView input, int rows) const {
    const QuantisedRows quantised(machine.quantised_input, rows, weight_->depth);
    machine.pool.run(rows, row_grain(2 * weight_->depth), [&](Share share) {
      for (int row = share.begin; row < share.end; ++row) {
        machine.kernels.quantise(std::span(input.row(row), weight_->depth), weight_->bits, quantised.from_row(row));
      }
    });
    return quantised;
  }

  ValueId input_;
  std::optional<ValueId> addend_;
  std::optional<Activation> activation_;
  const PackedMatrix* weight_;
  const float* bias_;
};

class PickRows final : public Stage {
 public:
  PickRows(const fused::PickRows& pick, int width) : input_(pick.input), width_(width) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, width_, [&](int row, float* output) {
      std::copy_n(machine.values[input_].row(machine.batch.picked_rows[row]), width_, output);
    });
  }

 private:
  ValueId input_;
  int width_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::Embed& embed, WeightStore& weights) {
  return std::make_unique<Embed>(embed, weights);
}

std::unique_ptr<Stage> make_stage(const fused::Norm& norm, WeightStore& weights) {
  return std::make_unique<Norm>(norm, weights);
}

std::unique_ptr<Stage> make_stage(const fused::Linear& linear, WeightStore& weights) {
  return std::make_unique<Linear>(linear, weights);
}

std::unique_ptr<Stage> make_stage(const fused::PickRows& pick, int width) {
  return std::make_unique<PickRows>(pick, width);
}

}  // namespace unspool::cpu
