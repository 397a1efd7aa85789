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
  rows = place(shape.rows, sizeof(RowInput));
  picked_rows = place(shape.sampler.picks, sizeof(int));
  beams = place(shape.beams, sizeof(BeamInput));
  window_rows = place(shape.has_window ? shape.rows : 0, sizeof(RowInput));
  window_beams = place(shape.has_window ? shape.beams : 0, sizeof(BeamInput));
  recurrent_rows = place(shape.runs > 0 ? shape.rows : 0, sizeof(RecurrentRow));
  runs = place(shape.runs, sizeof(RecurrentRun));
  chunks = place(shape.chunks, sizeof(RecurrentRun));
  texts = place(shape.texts, sizeof(PooledText));
  position_ids = place(shape.texts > 0 ? shape.rows : 0, sizeof(int));
  for (const Keys keys : {kFull, kWindow, kCross}) {
    const AttentionCounts& counts = shape.attention[keys];
    attention[keys] = {place(counts.splits, sizeof(KeySplit)), place(counts.tiles, sizeof(QueryTile))};
  }
  sampler = place(shape.sampler.bytes(), 1);
  pages = end;
}

PassShape Pass::shape() const {
  const auto count = [](const auto& items) { return static_cast<int>(items.size()); };
  const auto counts = [&](Keys keys) {
    const Attention& work = attention[keys];
    return AttentionCounts{count(work.splits), work.most_pages, count(work.tiles)};
  };
  return {kind,
          count(rows),
          decode_rows,
          count(beams),
          {counts(kFull), counts(kWindow), counts(kCross)},
          !window_rows.empty(),
          count(runs),
          decode_runs,
          count(chunks),
          sampler.shape(),
          count(texts)};
}

void Pass::write(char* to) const {
  const PassLayout layout(shape());
  const auto put = [to](std::size_t offset, const auto& items) {
    if (!items.empty()) std::memcpy(to + offset, items.data(), items.size() * sizeof(items[0]));
  };
  put(layout.rows, rows);
  put(layout.picked_rows, picked_rows);
  put(layout.beams, beams);
  put(layout.window_rows, window_rows);
  put(layout.window_beams, window_beams);
  put(layout.recurrent_rows, recurrent_rows);
  put(layout.runs, runs);
  put(layout.chunks, chunks);
  put(layout.texts, texts);
  put(layout.position_ids, position_ids);
  for (const Keys keys : {kFull, kWindow, kCross}) {
    put(layout.attention[keys].splits, attention[keys].splits);
    put(layout.attention[keys].tiles, attention[keys].tiles);
  }
  sampler.write(to + layout.sampler);
  put(layout.pages, pages);
}

}  // namespace unspool::cuda
