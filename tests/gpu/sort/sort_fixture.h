#pragma once

#include "gpu/kernel_fixture.h"
#include "gpu/segments/keys.h"

namespace unspool::test {

class SortTest : public KernelTest {
 protected:
  /// Runs sort(arrays, on) on `keys` and numbered values, with just enough dirty scratch. The outputs must hold them in
  /// `order`, and the inputs and all guard bands must be untouched.
  template <class Sort>
  void expect_order(const Keys& keys, gpu::KeyType key_type, gpu::ValueType value_type,
                    const std::vector<std::size_t>& order, Sort sort) {
    const std::size_t count = keys.size();
    const Image key_image(keys, key_type.bytes);
    Image value_image(count, value_type.bytes);
    Image sorted_keys(count, key_type.bytes);
    Image sorted_values(count, value_type.bytes);
    const auto place = [&](const Image& image) { return upload(image.bytes) + Image::kGuard; };
    const auto value_at = [](std::size_t i) { return i * 0x9e3779b97f4a7c15; };
    for (std::size_t i = 0; i < count; ++i) value_image.set(i, value_at(i));
    const gpu::SortArrays arrays{key_type,   place(key_image),   place(sorted_keys),
                                 value_type, place(value_image), place(sorted_values)};
    const std::size_t bytes = gpu::scratch_bytes([&](gpu::On on) { sort(arrays, on); });
    const Image scratch_image(bytes, 1);
    char* scratch = place(scratch_image);

    sort(arrays, gpu::On(queue.stream, scratch, bytes));

    for (std::size_t i = 0; i < count; ++i) {
      sorted_keys.set(i, keys[order[i]]);
      sorted_values.set(i, value_at(order[i]));
    }
    const auto holds = [&](const void* array, const Image& image) {
      return download(static_cast<const char*>(array) - Image::kGuard, image.bytes.size()) == image.bytes;
    };
    EXPECT_TRUE(holds(arrays.sorted_keys, sorted_keys));
    EXPECT_TRUE(holds(arrays.sorted_values, sorted_values));
    EXPECT_TRUE(holds(arrays.keys, key_image));
    EXPECT_TRUE(holds(arrays.values, value_image));
    const std::vector<char> band(Image::kGuard, scratch_image.bytes[0]);
    EXPECT_EQ(download(scratch - Image::kGuard, Image::kGuard), band);
    EXPECT_EQ(download(scratch + bytes, Image::kGuard), band);
  }

  /// The argument that call() is refused for.
  template <class Function>
  static std::string refused(Function call) {
    try {
      call();
    } catch (const InputError& error) {
      EXPECT_NE(std::string(error.what()).find(error.param()), std::string::npos);
      return error.param();
    }
    return "nothing";
  }

  std::mt19937_64 random{4};
};

}  // namespace unspool::test
