#include "backend/cpu/stages/products.h"

#include <algorithm>

namespace unspool::cpu {

/// Threads share out strips of two panels. Rows are cut too where there are too many for a task, or too few strips to
/// keep all threads busy to the end.
void Products::run(Machine& machine) {
  constexpr int kStripsForEachThread = 8;
  constexpr int kFewestRows = 4 * kTileRows;
  const int panels = products_.front().weight->panels();
  const int strips = ceil_div(panels, 2);
  const int wanted_blocks =
      ceil_div(kStripsForEachThread * machine.pool.size(), strips * static_cast<int>(products_.size()));
  blocks_.clear();
  for (const LinearTask& product : products_) {
    const int blocks =
        std::max(ceil_div(product.rows, kLinearRows), std::min(wanted_blocks, product.rows / kFewestRows));
    const int block_rows = round_up(ceil_div(product.rows, blocks), kTileRows);
    for (int row = 0; row < product.rows; row += block_rows) {
      LinearTask& block = blocks_.emplace_back(product);
      block.input = product.input.from_row(row);
      block.quantised_input = product.quantised_input.from_row(row);
      block.addend = product.addend.from_row(row);
      block.output = product.output.from_row(row);
      block.rows = std::min(block_rows, product.rows - row);
    }
  }
  products_.clear();

  machine.pool.run(static_cast<int>(blocks_.size()) * strips, 1, [&](Share share) {
    for (int item = share.begin; item < share.end;) {
      const int strip = item % strips;
      const int count = std::min(share.end - item, strips - strip);
      LinearTask task = blocks_[item / strips];
      task.first_panel = 2 * strip;
      task.end_panel = std::min(2 * (strip + count), panels);
      task.prefers_two_streams = machine.kernels.prefers_two_streams;
      machine.kernels.linear(task);
      item += count;
    }
  });
}

QuantisedRows quantise_rows(Machine& machine, const PackedMatrix& weight, MatrixView input, int rows,
                            std::byte* memory) {
  const CodeLayout* layout = weight.integer_layout();
  if (layout == nullptr) return {};
  const QuantisedRows quantised(memory, rows, *layout);
  machine.pool.run(rows, row_grain(2 * weight.depth), [&](Share share) {
    for (int row = share.begin; row < share.end; ++row) {
      machine.kernels.quantise(std::span(input.row(row), weight.depth), *layout, quantised.from_row(row));
    }
  });
  return quantised;
}

}  // namespace unspool::cpu
