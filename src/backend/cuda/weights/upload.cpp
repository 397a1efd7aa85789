#include "backend/cuda/weights/upload.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "backend/cuda/kernels/pack.h"
#include "base/fail.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::cuda {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{4} << 20;
/// Less is read sooner than a thread starts.
constexpr std::size_t kThreadBytes = std::size_t{256} << 10;
/// How much is read before the source's pages are dropped.
constexpr std::size_t kResidentBytes = std::size_t{64} << 20;

/// Some rows of one weight.
struct Batch {
  const Weight* weight;
  PackParams params;
  /// 0 for values that the device makes up.
  std::size_t bytes;
  bool drops_pages;

  void read(void* to) const {
    if (bytes == 0) return;
    if (weight->format()) return weight->read_codes(params.first_row, params.source_rows, to);
    weight->read_rows(params.first_row, params.source_rows, weight->type(), to);
  }
};

void add_batches(const Upload& upload, int* overflowed, std::vector<Batch>& batches) {
  using enum PackParams::Source;
  const Weight& weight = *upload.weight;
  const auto rows = static_cast<int>(weight.rows());
  PackParams params{.matrix = upload.packed,
                    .rows = upload.packed.rows,
                    .source = weight.type() == DType::kF32   ? kF32
                              : weight.type() == DType::kF16 ? kF16
                                                             : kBF16,
                    .source_rows = rows,
                    .source_columns = static_cast<int>(weight.columns()),
                    .overflowed = overflowed,
                    .importance = upload.importance};
  if (const auto fill = weight.random_fill()) {
    params.source = kRandom;
    params.seed = fill->seed;
    params.centre = fill->centre;
    params.spread = fill->spread;
    batches.push_back({&weight, params, 0, false});
    return;
  }
  std::size_t row_bytes = weight.columns() * size_of(weight.type());
  if (const auto format = weight.format()) {
    const quant::CodeRowLayout row(*format, weight.columns());
    row_bytes = row.bytes;
    params.source = kCodes;
    params.code_row = {static_cast<int>(row.blocks), static_cast<int>(row.groups),
                       static_cast<int>(row.bytes / sizeof(std::uint32_t))};
  }
  const int most_rows = std::max(1, static_cast<int>(kBatchBytes / row_bytes) / kPadding) * kPadding;
  for (std::size_t resident = 0; params.first_row < upload.packed.rows; params.first_row += most_rows) {
    params.rows = std::min(most_rows, upload.packed.rows - params.first_row);
    params.source_rows = std::clamp(rows - params.first_row, 0, most_rows);
    resident += params.source_rows * row_bytes;
    const bool drops_pages = resident >= kResidentBytes || params.first_row + most_rows >= rows;
    if (drops_pages) resident = 0;
    batches.push_back({&weight, params, params.source_rows * row_bytes, drops_pages});
  }
}

/// Several threads read batches ahead, each into a pinned buffer, and this one sends them in order.
void send(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision, std::span<const Batch> batches) {
  const std::size_t bytes = std::max<std::size_t>(1, std::ranges::max(batches, {}, &Batch::bytes).bytes);
  const std::size_t readers = std::clamp(std::thread::hardware_concurrency(), 1U, 12U);
  struct Slot {
    gpu::Buffer buffer;
    gpu::Event sent;
    /// It is destroyed first, which waits for the thread that writes the buffer.
    std::future<void> filled;
  };
  // Two more, whose batches are travelling.
  std::vector<Slot> slots(readers + 2);
  for (Slot& slot : slots) slot.buffer = gpu::Buffer::on_host(bytes);
  const gpu::Buffer on_device = gpu::Buffer::on_device(bytes);

  for (std::size_t index = 0, ahead = 0; index < batches.size(); ++index) {
    for (; ahead < std::min(index + readers, batches.size()); ++ahead) {
      Slot& slot = slots[ahead % slots.size()];
      slot.sent.wait();
      slot.filled = std::async(batches[ahead].bytes < kThreadBytes ? std::launch::deferred : std::launch::async,
                               &Batch::read, &batches[ahead], slot.buffer.data());
    }
    const Batch& batch = batches[index];
    Slot& slot = slots[index % slots.size()];
    slot.filled.get();
    if (batch.bytes > 0) {
      stream.copy(on_device.data(), slot.buffer.data(), batch.bytes);
      slot.sent.record(stream);
    }
    PackParams params = batch.params;
    params.values = on_device.data();
    pack(queue, precision, params);
    if (batch.drops_pages) batch.weight->drop_pages();
  }
  stream.wait();
}

}  // namespace

void upload_matrices(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision,
                     std::span<const Upload> uploads) {
  const gpu::Buffer flags = gpu::Buffer::on_host(uploads.size() * sizeof(int));
  int* overflowed = flags.as<int>();
  std::fill_n(overflowed, uploads.size(), 0);
  std::vector<Batch> batches;
  for (std::size_t i = 0; i < uploads.size(); ++i) add_batches(uploads[i], overflowed + i, batches);
  send(stream, queue, precision, batches);
  for (std::size_t i = 0; i < uploads.size(); ++i) {
    if (overflowed[i] != 0) refuse_overflow(uploads[i].weight->name(), uploads[i].packed, precision);
  }
}

void refuse_overflow(std::string_view name, const PackedMatrix& matrix, Precision precision) {
  refuse_param("dtype", "{} has a value too large for {}", name,
               precision.stored == Format::kF16 ? "f16: use dtype bf16"
               : matrix.is_quantised()          ? "quantised weights on a GPU"
                                                : "bf16");
}

}  // namespace unspool::cuda
