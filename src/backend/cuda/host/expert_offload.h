#pragma once

#include <map>
#include <memory>

#include "backend/cuda/kernels/experts/fetch.h"
#include "backend/cuda/kernels/plain/kernels.h"
#include "backend/cuda/weights/weights.h"
#include "backend/host_experts.h"
#include "gpu/runtime/locked_memory.h"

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

  void mix_on_device(const gpu::Queue& queue, ValueId stage, const ExpertsParams& params) const;

 private:
  struct Layer {
    FetchParams gate_up;
    FetchParams down;
  };

  /// Rows in pinned memory.
  struct Shared {
    float* data = nullptr;
    int width = 0;

    DeviceValue for_device() const { return {data, nullptr, width}; }
    HostExperts::Matrix for_host() const { return {data, padded(width)}; }
  };

  std::unique_ptr<HostExperts> host_;
  gpu::LockedMemory locked_;
  Precision precision_;
  const gpu::Stream& stream_;
  /// Holds the three below, and the layers' offsets.
  gpu::Buffer pinned_;
  Shared input_;
  Shared logits_;
  Shared output_;
  std::map<ValueId, Layer> layers_;
  gpu::Event arrived_;
  /// What was begun.
  ValueId stage_ = 0;
  int rows_ = 0;
};

}  // namespace unspool::cuda
