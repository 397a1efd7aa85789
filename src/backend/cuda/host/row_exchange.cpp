#include "backend/cuda/host/row_exchange.h"

#include <algorithm>
#include <numeric>

namespace unspool::cuda {

void RowExchange::begin(const Step& step, const std::vector<Pass>& passes, const PlanFacts& facts) {
  facts_ = &facts;
  outputs_ = step.outputs;
  passes_.clear();
  if (step.inputs.empty() && step.outputs.empty()) return;

  const std::size_t width = facts.input_width;
  const std::size_t input_stride = padded(facts.input_width);
  const std::size_t output_stride = outputs_.empty() ? 0 : facts.padded_exports();
  std::size_t bytes = 0;
  for (const Pass& pass : passes) bytes += pass.rows.size() * (input_stride + output_stride) * sizeof(float);
  if (bytes > pinned_.size()) pinned_ = gpu::Buffer::on_host(2 * bytes);

  auto* next = pinned_.as<float>();
  for (const Pass& pass : passes) {
    const std::size_t count = pass.step_rows.empty() ? 0 : pass.rows.size();
    const std::span imported(next, count * input_stride);
    const std::span exported(next + imported.size(), count * output_stride);
    next += imported.size() + exported.size();
    for (std::size_t row = 0; row < count; ++row) {
      const std::span to = imported.subspan(row * input_stride, input_stride);
      const bool is_real = row < pass.step_rows.size();
      if (is_real) std::ranges::copy(step.inputs.subspan(pass.step_rows[row] * width, width), to.begin());
      std::ranges::fill(to.subspan(is_real ? width : 0), 0.F);
    }
    passes_.push_back({pass.step_rows, count, imported, exported});
  }
}

void RowExchange::upload(std::size_t pass, const gpu::Stream& stream, const Workspace& workspace) const {
  if (passes_.empty() || passes_[pass].imported.empty()) return;
  stream.copy(workspace.imported, passes_[pass].imported.data(), passes_[pass].imported.size_bytes());
}

void RowExchange::download(std::size_t pass, const gpu::Stream& stream, const Workspace& workspace) const {
  if (passes_.empty() || passes_[pass].exported.empty()) return;
  stream.copy(passes_[pass].exported.data(), workspace.exported, passes_[pass].exported.size_bytes());
}

void RowExchange::finish() const {
  if (outputs_.empty()) return;
  const std::vector<int>& widths = facts_->export_widths;
  const std::size_t whole_width = std::accumulate(widths.begin(), widths.end(), 0);
  for (const Rows& pass : passes_) {
    const float* matrix = pass.exported.data();
    std::size_t column = 0;
    for (const int width : widths) {
      for (std::size_t row = 0; row < pass.step_rows.size(); ++row) {
        std::copy_n(matrix + row * padded(width), width, &outputs_[pass.step_rows[row] * whole_width + column]);
      }
      matrix += pass.count * padded(width);
      column += width;
    }
  }
}

}  // namespace unspool::cuda
