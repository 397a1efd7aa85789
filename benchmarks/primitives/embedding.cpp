// The two halves of an embedding bag's training step. benchmarks/embedding_bag.py times the whole beside PyTorch.

#include <algorithm>
#include <random>
#include <vector>

#include "calls.h"
#include "unspool/gpu/embedding_bag.h"

namespace unspool::benchmark {
namespace {

void run() {
  constexpr std::int64_t kRows = 10'000'000;
  constexpr std::int64_t kWidth = 128;
  constexpr std::int64_t kBags = 65'536;
  constexpr std::int64_t kKeysInBag = 26;
  std::mt19937 random(4);
  std::vector<std::int64_t> keys(kBags * kKeysInBag);
  std::ranges::generate(keys, [&] { return random() % kRows; });
  std::vector<std::int64_t> offsets(kBags + 1);
  for (std::int64_t bag = 0; bag <= kBags; ++bag) offsets[bag] = bag * kKeysInBag;
  std::vector<float> gradient(kBags * kWidth);
  std::ranges::generate(gradient, [&] { return std::normal_distribution<float>()(random); });

  const gpu::Buffer arrays[] = {upload(keys), upload(offsets), upload(gradient)};
  const gpu::Buffer values = gpu::Buffer::on_device(kRows * kWidth * sizeof(float));
  gpu::check(cudaMemset(values.data(), 0x3c, values.size()), "fill the table");
  const gpu::Buffer pooled = gpu::Buffer::on_device(arrays[2].size());
  const gpu::Buffer faults = gpu::Buffer::on_device(sizeof(gpu::BagFaults));
  const gpu::Table table{values.data(), gpu::Table::Type::kF32, kRows, kWidth};
  const gpu::Bags bags{arrays[0].as<std::int64_t>(), kBags * kKeysInBag, arrays[1].as<std::int64_t>(), kBags,
                       gpu::Pooling::kSum};
  report(time_ours("embedding bag, forward, uniform keys", [&](gpu::On on) {
    gpu::embedding_bag(table, bags, pooled.as<float>(), faults.as<gpu::BagFaults>(), on);
  }));
  report(time_ours("embedding bag, SGD, uniform keys", [&](gpu::On on) {
    gpu::embedding_bag_update(table, bags, arrays[2].as<float>(), {gpu::Optimiser::Rule::kSgd, 1e-3F},
                              faults.as<gpu::BagFaults>(), on);
  }));
}

const Group kGroup("embedding", run);

}  // namespace
}  // namespace unspool::benchmark
