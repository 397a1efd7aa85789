#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/step.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// The masks of steps that start before the host knows them. They travel on a stream of their own while the layers run.
/// Each of the Sampler's results has its own place, so no step in flight reads what is written.
class LateMasks {
 public:
  LateMasks(int vocabulary, int step_picks, int results);

  int words() const { return words_; }
  const std::uint32_t* on_device() const { return reinterpret_cast<const std::uint32_t*>(device_.data()); }

  /// Notes which of a step's picks have a mask, or will get one.
  void expect(const Step& step, int first_result);
  /// Takes those that were missing, and returns once all are on the device.
  void upload(std::span<const SharedMask> late);

 private:
  struct Wanted {
    int pick = 0;
    bool is_late = false;
    SharedMask mask;
  };

  int vocabulary_;
  int words_;
  int first_result_ = 0;
  std::vector<Wanted> wanted_;
  gpu::Buffer host_;
  gpu::Buffer device_;
  gpu::Stream stream_;
};

bool has_late_masks(const Step& step);

}  // namespace unspool::cuda
