#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/host/locked_memory.h"
#include "backend/cuda/host/stream_order.h"
#include "backend/cuda/kernels/experts/fetch.h"
#include "backend/cuda/kernels/plain/kernels.h"
#include "backend/cuda/weights/weights.h"
#include "backend/host_experts.h"

namespace unspool::cuda {

/// The GPU's side of the experts in host memory. Decode's rows go to the CPU, and for prefill's the weights come here.
class ExpertOffload {
 public:
  /// Loads the experts. Throws InputError where a weight is too large for the precision. The stream outlasts its use.
  ExpertOffload(std::unique_ptr<HostExperts> host, const Plan& plan, const Weights& weights, Precision precision,
                int most_rows, const gpu::Stream& stream, const gpu::Queue& queue);

  /// Sends the first rows of a stage's operands to the host, without waiting.
  void begin(const gpu::Queue& queue, ValueId stage, const DeviceValue& input, const DeviceValue& logits, int rows);
  /// Waits for those, computes the experts on this thread and the CPU's pool, and sends the result back.
  void finish(const gpu::Queue& queue, const DeviceValue& output);

  void mix_on_device(const gpu::Queue& queue, ValueId stage, const ExpertsParams& params);

 private:
  struct Stack {
    FetchParams whole;
    /// The matrices that fit the room for a copy.
    std::int64_t copy_start = 0;
    std::int64_t copy_end = 0;
  };

  Stack stack_of(const HostExperts::Stack& host, const FetchParams& whole) const;
  void fetch(const gpu::Queue& queue, std::size_t index, const ExpertsParams& params);

  /// Rows in pinned memory.
  struct Shared {
    float* data = nullptr;
    int width = 0;

    DeviceValue for_device() const { return {data, nullptr, width}; }
    HostExperts::Matrix for_host() const { return {data, padded(width)}; }
  };

  std::unique_ptr<HostExperts> host_;
  std::span<std::byte> memory_;
  LockedMemory locked_;
  Precision precision_;
  const gpu::Stream& stream_;
  /// Holds the three below, and the layers' offsets.
  gpu::Buffer pinned_;
  Shared input_;
  Shared logits_;
  Shared output_;
  /// In the order of their use, and where each stage's two start.
  std::vector<Stack> stacks_;
  std::map<ValueId, std::size_t> first_stacks_;
  /// While a product runs, the bus would be idle, so a second stream copies the start of the next stack.
  std::span<char> copy_;
  std::optional<std::size_t> copied_;
  StreamOrder order_;
  gpu::Event arrived_;
  /// What was begun.
  ValueId stage_ = 0;
  int rows_ = 0;
  /// Last, so that it is destroyed first, and waits for its copy.
  gpu::Stream copier_;
};

}  // namespace unspool::cuda
