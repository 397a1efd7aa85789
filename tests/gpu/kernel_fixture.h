#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "unspool/error.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::test {

#ifdef UNSPOOL_ON_HARNESS
inline constexpr bool kOnHarness = true;
#else
inline constexpr bool kOnHarness = false;
#endif

/// Opens GPU 0, or skips the test, and owns the device memory that the test asks for.
class KernelTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      queue.limits = gpu::open_device(0).limits;
    } catch (const Error& error) {
      GTEST_SKIP() << "needs a GPU: " << error.what();
    }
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
