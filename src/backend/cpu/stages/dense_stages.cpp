#include "backend/cpu/stages/dense_stages.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/stages/products.h"
#include "base/fail.h"

namespace unspool::cpu {
namespace {

class Embed final : public Stage {
 public:
  Embed(const fused::Embed& embed, WeightStore& weights)
      : tokens_(&weights.matrix(embed.tokens)),
        positions_(embed.positions ? &weights.matrix(*embed.positions) : nullptr),
        scale_(embed.scale),
        by_position_(embed.index == op::Embed::Index::kPosition) {}

  void run(Machine& machine, const RowRange& rows) override {
    const Batch& batch = machine.batch;
    for_each_row(machine, rows, [&](int row, float* output) {
      std::fill_n(output, rows.width, 0.F);
      tokens_->add_row(by_position_ ? batch.position_id(row) : batch.tokens[row], output);
      for (float& value : std::span(output, rows.width)) value *= scale_;
      if (positions_ != nullptr) positions_->add_row(batch.position_id(row), output);
    });
  }

 private:
  const PackedMatrix* tokens_;
  const PackedMatrix* positions_;
  float scale_;
  bool by_position_;
};

NormTask task_for(const op::Norm& norm, WeightStore& weights) {
  return {.width = static_cast<int>(norm.gain.rows()),
          .centred = norm.kind == op::Norm::Kind::kLayer,
          .epsilon = norm.epsilon,
          .gain = weights.vector(norm.gain),
          .bias = weights.vector(norm.bias)};
}

class Norm final : public Stage {
 public:
  Norm(const fused::Norm& norm, WeightStore& weights)
      : input_(norm.input), addend_(norm.addend), scale_(norm.scale), task_(task_for(norm, weights)) {}

  void run(Machine& machine, const RowRange& rows) override {
    const Kernels& kernels = machine.kernels;
    for_each_row(machine, rows, [&](int row, float* output) {
      NormTask task = task_;
      task.input = row_of(machine, input_, row);
      task.output = output;
      kernels.norm(task);
      if (addend_) kernels.elementwise({output, output, rows.width, {}, nullptr, row_of(machine, addend_, row)});
      if (scale_ != 1) kernels.elementwise({.input = output, .output = output, .width = rows.width, .scale = scale_});
    });
  }

 private:
  ValueId input_;
  std::optional<ValueId> addend_;
  float scale_;
  NormTask task_;
};

class ResidualNorm final : public Stage {
 public:
  ResidualNorm(const fused::ResidualNorm& norm, WeightStore& weights)
      : input_(norm.input), residual_(norm.residual), task_(task_for(norm, weights)) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, [&](int row, float* output) {
      machine.kernels.elementwise(
          {row_of(machine, input_, row), output, rows.width, {}, nullptr, row_of(machine, residual_, row)});
      NormTask task = task_;
      task.input = task.output = output;
      machine.kernels.norm(task);
    });
  }

 private:
  ValueId input_;
  ValueId residual_;
  NormTask task_;
};

class Linear final : public Stage {
 public:
  Linear(const fused::Linear& linear, WeightStore& weights)
      : input_(linear.input),
        addend_(linear.addend),
        activation_(linear.activation),
        scale_(linear.scale),
        weight_(&weights.matrix(linear.weight, linear.gated)),
        bias_(weights.vector(linear.bias, weight_)) {}

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView input = machine.values[input_];
    products_.add({.weight = weight_,
                   .bias = bias_,
                   .activation = activation_,
                   .scale = scale_,
                   .input = input,
                   .quantised_input = quantise_rows(machine, *weight_, input, rows.count, machine.quantised_input),
                   .addend = addend_ ? machine.values[*addend_] : MatrixView{},
                   .output = rows.output,
                   .rows = rows.count});
    products_.run(machine);
  }

 private:
  ValueId input_;
  std::optional<ValueId> addend_;
  std::optional<Activation> activation_;
  float scale_;
  const PackedMatrix* weight_;
  const float* bias_;
  Products products_;
};

/// A product for each run of the weight's rows that is in one format.
class LinearInParts final : public Stage {
 public:
  LinearInParts(const fused::Linear& linear, WeightStore& weights) {
    static_assert(fused::kPartRows % kRowPadding == 0, "a product writes whole panels");
    fused::Linear own = linear;
    std::int64_t first = 0;
    for (const Weight& part : linear.weight.parts()) {
      if (linear.gated || linear.addend || first % fused::kPartRows != 0) {
        fail("the formats of {} cannot share a product", linear.weight.name());
      }
      own.weight = part;
      if (linear.bias) own.bias = linear.bias->slice_rows(first, part.rows());
      parts_.push_back({first, std::make_unique<Linear>(own, weights)});
      first += part.rows();
    }
  }

  void run(Machine& machine, const RowRange& rows) override {
    for (const Part& part : parts_) {
      part.product->run(machine,
                        {.count = rows.count, .output = {rows.output.data + part.first_output, rows.output.stride}});
    }
  }

 private:
  struct Part {
    std::ptrdiff_t first_output;
    std::unique_ptr<Stage> product;
  };

  std::vector<Part> parts_;
};

/// Products write whole panels, so each head's outputs go to padded rows of the scratch first.
class HeadLinear final : public Stage {
 public:
  HeadLinear(const fused::HeadLinear& linear, WeightStore& weights) : input_(linear.input) {
    for (const Weight& weight : linear.weights) weights_.push_back(&weights.matrix(weight));
  }

  std::size_t scratch_floats(int rows, int /*threads*/) const override {
    return weights_.size() * rows * (stride_for(outputs()) + quantised_floats(depth()));
  }

  void run(Machine& machine, const RowRange& rows) override {
    const auto heads = static_cast<int>(weights_.size());
    const MatrixView results{machine.scratch, stride_for(outputs())};
    // All heads have one format.
    const CodeLayout* layout = weights_.front()->integer_layout();
    auto* codes = reinterpret_cast<std::byte*>(results.row(heads * rows.count));
    const auto quantised = layout == nullptr ? QuantisedRows() : QuantisedRows(codes, heads * rows.count, *layout);
    const auto input_of = [&](std::ptrdiff_t head) {
      return MatrixView{machine.values[input_].data + head * depth(), machine.values[input_].stride};
    };
    machine.pool.run(layout != nullptr ? heads * rows.count : 0, row_grain(2 * depth()), [&](Share share) {
      for (int i = share.begin; i < share.end; ++i) {
        const int head = i / rows.count;
        machine.kernels.quantise(std::span(input_of(head).row(i % rows.count), depth()), *layout,
                                 quantised.from_row(i));
      }
    });
    for (int head = 0; head < heads; ++head) {
      products_.add({.weight = weights_[head],
                     .input = input_of(head),
                     .quantised_input = quantised.from_row(head * rows.count),
                     .output = results.from_row(head * rows.count),
                     .rows = rows.count});
    }
    products_.run(machine);
    for_each_row(machine, rows, [&](int row, float* output) {
      for (int head = 0; head < heads; ++head)
        output = std::copy_n(results.row(head * rows.count + row), outputs(), output);
    });
  }

 private:
  int outputs() const { return weights_.front()->outputs; }
  int depth() const { return weights_.front()->depth; }

  ValueId input_;
  std::vector<const PackedMatrix*> weights_;
  Products products_;
};

class Elementwise final : public Stage {
 public:
  explicit Elementwise(const fused::Elementwise& stage) : stage_(stage) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, [&](int row, float* output) {
      machine.kernels.elementwise({.input = machine.values[stage_.input].row(row) + stage_.first_column,
                                   .output = output,
                                   .width = rows.width,
                                   .activation = stage_.activation,
                                   .multiplier = row_of(machine, stage_.multiplier, row),
                                   .addend = row_of(machine, stage_.addend, row),
                                   .scale = stage_.scale});
    });
  }

 private:
  fused::Elementwise stage_;
};

/// An Elementwise stage that lists its columns, or has a factor for each.
class ChosenColumns final : public Stage {
 public:
  explicit ChosenColumns(const fused::Elementwise& stage)
      : input_(stage.input),
        first_(stage.first_column),
        columns_(stage.columns ? stage.columns->to_floats() : std::vector<float>()),
        factors_(stage.factors ? stage.factors->to_floats() : std::vector<float>()) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, [&](int row, float* output) {
      const float* input = machine.values[input_].row(row);
      if (columns_.empty()) std::copy_n(input + first_, rows.width, output);
      for (std::size_t i = 0; i < columns_.size(); ++i) output[i] = input[static_cast<int>(columns_[i])];
      for (std::size_t i = 0; i < factors_.size(); ++i) output[i] *= factors_[i];
    });
  }

 private:
  ValueId input_;
  int first_;
  std::vector<float> columns_;
  std::vector<float> factors_;
};

class Heads final : public Stage {
 public:
  Heads(const fused::Heads& heads, WeightStore& weights)
      : input_(heads.input), head_size_(heads.head_size), rotary_(heads.rotary.value_or(op::Rotary{})) {
    if (heads.norm) norm_ = task_for(*heads.norm, weights);
  }

  void run(Machine& machine, const RowRange& rows) override {
    const RotaryTable& table = machine.rotary.prepare(rotary_.rotation, machine.batch);
    for_each_row(machine, rows, [&](int row, float* output) {
      std::copy_n(machine.values[input_].row(row), rows.width, output);
      NormTask norm = norm_;
      for (float* head = output; head < output + rows.width; head += head_size_) {
        norm.input = norm.output = head;
        if (norm.gain != nullptr) machine.kernels.norm(norm);
        table.rotate(machine.kernels, row, head, rotary_.pairing);
      }
    });
  }

 private:
  ValueId input_;
  int head_size_;
  /// Either may do nothing: a norm without a gain, or a rotation without frequencies.
  NormTask norm_;
  op::Rotary rotary_;
};

class PickRows final : public Stage {
 public:
  explicit PickRows(const fused::PickRows& pick) : input_(pick.input) {}

  void run(Machine& machine, const RowRange& rows) override {
    for_each_row(machine, rows, [&](int row, float* output) {
      std::copy_n(machine.values[input_].row(machine.batch.picked_rows[row]), rows.width, output);
    });
  }

 private:
  ValueId input_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::Embed& embed, WeightStore& weights) {
  return std::make_unique<Embed>(embed, weights);
}

std::unique_ptr<Stage> make_stage(const fused::Norm& norm, WeightStore& weights) {
  return std::make_unique<Norm>(norm, weights);
}

std::unique_ptr<Stage> make_stage(const fused::ResidualNorm& norm, WeightStore& weights) {
  return std::make_unique<ResidualNorm>(norm, weights);
}

std::unique_ptr<Stage> make_stage(const fused::Linear& linear, WeightStore& weights) {
  if (linear.weight.parts().size() > 1) return std::make_unique<LinearInParts>(linear, weights);
  return std::make_unique<Linear>(linear, weights);
}

std::unique_ptr<Stage> make_stage(const fused::PickRows& pick, WeightStore& /*weights*/) {
  return std::make_unique<PickRows>(pick);
}

std::unique_ptr<Stage> make_stage(const fused::Elementwise& elementwise, WeightStore& /*weights*/) {
  if (elementwise.columns || elementwise.factors) return std::make_unique<ChosenColumns>(elementwise);
  return std::make_unique<Elementwise>(elementwise);
}

std::unique_ptr<Stage> make_stage(const fused::Heads& heads, WeightStore& weights) {
  return std::make_unique<Heads>(heads, weights);
}

std::unique_ptr<Stage> make_stage(const fused::HeadLinear& linear, WeightStore& weights) {
  return std::make_unique<HeadLinear>(linear, weights);
}

}  // namespace unspool::cpu
