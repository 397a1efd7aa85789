#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/cuda_backend.h"
#include "gpu/runtime/memory.h"
#include "gpu/runtime/stream.h"

namespace unspool::test {

#ifdef UNSPOOL_ON_HARNESS
inline constexpr bool kOnHarness = true;
#else
inline constexpr bool kOnHarness = false;
#endif

/// Why GPU 0 cannot run a tier in a format, or empty if it can.
inline std::string skip_reason(Tier tier, DType dtype) {
  if (const auto reason = cuda::obstacle(0)) return "needs a GPU: " + *reason;
  if (tier == Tier::kSimt) return "";
  if (cuda::tiers(0).back() != Tier::kMma) return "needs a GPU and code for the mma tier";
  const bool has_bf16 = gpu::open_device(0).limits.code_capability >= 80;
  return dtype == DType::kBF16 && !has_bf16 ? "needs a GPU and code for bf16 on tensor cores" : "";
}

/// Opens GPU 0, or skips the test, and owns the device memory that the test asks for.
class KernelTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = cuda::obstacle(0)) GTEST_SKIP() << "needs a GPU: " << *reason;
    queue.limits = gpu::open_device(0).limits;
    stream_ = std::make_unique<gpu::Stream>();
    queue.stream = stream_->get();
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    const gpu::Buffer& buffer = buffers_.emplace_back(gpu::Buffer::on_device(values.size() * sizeof(T)));
    stream_->copy(buffer.data(), values.data(), buffer.size());
    stream_->wait();
    return buffer.as<T>();
  }

  template <class T>
  std::vector<T> download(const T* from, std::size_t count) {
    std::vector<T> values(count);
    stream_->copy(values.data(), from, count * sizeof(T));
    stream_->wait();
    return values;
  }

  const gpu::Buffer& zeros(std::size_t bytes) {
    upload(std::vector<char>(bytes));
    return buffers_.back();
  }

  gpu::Queue queue;

 private:
  std::vector<gpu::Buffer> buffers_;
  std::unique_ptr<gpu::Stream> stream_;
};

}  // namespace unspool::test
