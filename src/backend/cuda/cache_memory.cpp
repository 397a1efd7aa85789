#include "backend/cuda/cache_memory.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "base/fail.h"

namespace unspool::cuda {

CacheMemory::CacheMemory(const Plan& plan, const CacheGroups& groups, Format format, bool fp8) : format_(format) {
  for (const CacheLayer& layer : plan.cache_layers) {
    const int runs = layer.latent_size > 0 ? 1 : 2 * layer.kv_heads;
    const bool is_fp8 = fp8 && caches_in_fp8(layer.head_size, layer.latent_size > 0);
    layers_.push_back({layer,
                       groups.is_windowed(layer.window) ? kWindow : kFull,
                       {nullptr, runs, layer.head_size * (is_fp8 ? 1 : bytes_of(format))},
                       is_fp8});
  }
  if (fp8 && plan.values.front().rows == Rows::kSource) {
    refuse_param("cache_dtype", "cache_dtype fp8 is not for a model with an encoder");
  }
  // A part of a hybrid model may have no attention at all.
  if (fp8 && !layers_.empty() && std::ranges::none_of(layers_, &Layer::is_fp8)) {
    refuse_param("cache_dtype",
                 "cache_dtype fp8 needs heads whose size is a multiple of 16 up to 256, and that are "
                 "not latents, but this model has none");
  }
  for (const fused::Stage& stage : plan.stages) {
    if (const auto* net = std::get_if<fused::DeltaNet>(&stage)) {
      state_offsets_.push_back(states_.floats);
      states_.floats += net->shape.value_heads * std::int64_t{sizeof(DeltaHeadState) / sizeof(float)};
    }
  }
}

std::size_t CacheMemory::bytes_in_page(Group group) const {
  std::size_t bytes = 0;
  for (const Layer& layer : layers_) bytes += layer.group == group ? layer.pages.page_bytes() : 0;
  return bytes;
}

void CacheMemory::allocate(const KvCacheSize& size, const gpu::Stream& stream) {
  memory_ = gpu::Buffer::on_device(size.bytes + fixed_bytes());
  // The window group's extra page must be zero. For the rest this only quiets memory checkers, since a fork copies the
  // unwritten end of a page.
  stream.clear(memory_.data(), memory_.size());
  // Every part is a multiple of 64 bytes, and those of the layers of 256.
  char* next = memory_.data();
  const auto take = [&next](std::size_t bytes) { return std::exchange(next, next + bytes); };
  for (Layer& layer : layers_) {
    layer.pages.data = take(layer.pages.page_bytes() * (layer.group == kFull ? size.pages : size.window_pages + 1));
  }
  states_.data = reinterpret_cast<float*>(take(state_bytes() * size.states));
  pools_[kFull].tokens = reinterpret_cast<int*>(take(sizeof(int) * kPageTokens * size.pages));
  for (const Group group : {kFull, kWindow}) {
    std::vector<LayerPages> table;
    for (const Layer& layer : layers_) {
      if (layer.group == group) table.push_back(layer.pages);
    }
    if (table.empty()) continue;
    char* on_device = take(table.size() * sizeof(LayerPages));
    stream.copy(on_device, table.data(), table.size() * sizeof(LayerPages));
    stream.wait();
    pools_[group].layers = reinterpret_cast<const LayerPages*>(on_device);
    pools_[group].layer_count = static_cast<int>(table.size());
  }
}

void CacheMemory::copy(const gpu::Queue& queue, const gpu::Stream& stream, const Step& step) const {
  for (const auto [from, to] : step.copies) copy_page(queue, {full(), from, to});
  for (const auto [from, to] : step.window_copies) copy_page(queue, {window(), from, to});
  for (const auto [from, to] : step.state_copies) {
    if (from != to) stream.copy(states_[to], states_[from], state_bytes());
  }
}

KvCacheLayer CacheMemory::layer(int index) const {
  const auto& [shape, group, pages, is_fp8] = layers_[index];
  return {pages.data,        shape.kv_heads, shape.head_size, pages.page_bytes() / (is_fp8 ? 1 : bytes_of(format_)),
          shape.latent_size, is_fp8};
}

KvCacheLayer CacheMemory::layer(int index, const AttentionShape& shape) const {
  KvCacheLayer borrowed = layer(index);
  borrowed.kv_heads = shape.kv_heads;
  borrowed.head_size = shape.head_size;
  return borrowed;
}

}  // namespace unspool::cuda
