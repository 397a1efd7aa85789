#include <algorithm>

#include "gpu/sampling/kernels.h"

namespace unspool::gpu::sampling {

Scratch Scratch::carve(Carver& carver, const Room& room) {
  const auto rows = static_cast<std::size_t>(room.rows);
  const int chunks = chunks_of(room.vocabulary);
  Scratch scratch;
  scratch.key_stride = std::max({room.filters ? (std::min(kMaxListed, room.vocabulary) + 1) / 2 : 0,
                                 room.alternatives ? chunks * kMaxAlternatives : 0, chunks * room.children});
  scratch.child_stride = room.children;
  scratch.arrivals = carver.take<int>(2 * rows);
  scratch.states = carver.take<RowState>(rows);
  scratch.partials = carver.take<uint4>(2 * rows * chunks);
  scratch.histograms = carver.take<Histogram>(room.filters ? rows : 0);
  scratch.ruled = carver.take<float>(room.draws_with_rules ? rows * chunks * kChunkTokens : 0);
  scratch.keys = carver.take<unsigned long long>(rows * scratch.key_stride);
  scratch.children = carver.take<BeamCandidate>(rows * room.children);
  return scratch;
}

void enqueue(const Queue& queue, const Needs& needs, Job job) {
  const auto run = [&](bool needed, void (*kernel)(const Queue&, const Job&)) {
    if (!needed) return;
    kernel(queue, job);
    job.rows_are_fresh = false;
  };
  run(needs.summary, summarise);
  run(needs.histogram, cut_histograms);
  run(needs.draw, draw);
  run(needs.alternatives, find_alternatives);
  run(needs.beams, step_beams);
}

}  // namespace unspool::gpu::sampling
