#include "backend/cpu/stages/exchange_stages.h"

#include <algorithm>

namespace unspool::cpu {
namespace {

class Input final : public Stage {
 public:
  explicit Input(const fused::Input& input) : first_column_(input.first_column) {}

  void run(Machine& machine, const RowRange& rows) override {
    const std::span<const float> all = machine.batch.inputs;
    const std::size_t stride = all.size() / rows.count;
    for_each_row(machine, rows,
                 [&](int row, float* output) { std::copy_n(&all[row * stride + first_column_], rows.width, output); });
  }

 private:
  int first_column_;
};

class Export final : public Stage {
 public:
  Export(const fused::Export& exported, int width) : export_(exported), width_(width) {}

  void run(Machine& machine, const RowRange& rows) override {
    const std::span<float> all = machine.batch.outputs;
    if (all.empty()) return;
    const std::size_t stride = all.size() / rows.count;
    for_each_row(machine, {rows.count, width_, machine.values[export_.input]}, [&](int row, const float* input) {
      std::copy_n(input, width_, &all[row * stride + export_.first_column]);
    });
  }

 private:
  fused::Export export_;
  int width_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::Input& input) { return std::make_unique<Input>(input); }

std::unique_ptr<Stage> make_stage(const fused::Export& exported, int width) {
  return std::make_unique<Export>(exported, width);
}

}  // namespace unspool::cpu
