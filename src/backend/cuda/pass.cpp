#include "backend/cuda/pass.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

namespace unspool::cuda {

int bucket(int count) {
  if (count == 0) return 0;
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  return count <= 16 ? power : round_up(count, power / 4);
}

PassLayout::PassLayout(const PassShape& shape) {
  std::size_t end = 0;
  const auto place = [&end](std::size_t count, std::size_t item_bytes) {
    return std::exchange(end, round_up<std::size_t>(end + count * item_bytes, 16));
  };
  const auto place_attention = [&](const AttentionCounts& counts) {
    return Attention{place(counts.splits, sizeof(KeySplit)), place(counts.tiles, sizeof(QueryTile))};
  };
  rows = place(shape.rows, sizeof(RowInput));
  picked_rows = place(shape.sampler.picks, sizeof(int));
  beams = place(shape.beams, sizeof(BeamInput));
  self = place_attention(shape.self);
  cross = place_attention(shape.cross);
  sampler = place(shape.sampler.bytes(), 1);
  pages = end;
}

PassShape Pass::shape() const {
  const auto count = [](const auto& items) { return static_cast<int>(items.size()); };
  const auto counts = [&](const Attention& work) {
    return AttentionCounts{count(work.splits), work.most_pages, count(work.tiles)};
  };
  return {kind, count(rows), count(beams), counts(self), counts(cross), sampler.shape()};
}

void Pass::write(char* to) const {
  const PassLayout layout(shape());
  const auto put = [to](std::size_t offset, const auto& items) {
    if (!items.empty()) std::memcpy(to + offset, items.data(), items.size() * sizeof(items[0]));
  };
  put(layout.rows, rows);
  put(layout.picked_rows, picked_rows);
  put(layout.beams, beams);
  put(layout.self.splits, self.splits);
  put(layout.self.tiles, self.tiles);
  put(layout.cross.splits, cross.splits);
  put(layout.cross.tiles, cross.tiles);
  sampler.write(to + layout.sampler);
  put(layout.pages, pages);
}

}  // namespace unspool::cuda
