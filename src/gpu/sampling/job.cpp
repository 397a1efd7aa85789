#include <algorithm>

#include "gpu/sampling/kernels.h"

namespace unspool::gpu::sampling {

Scratch Scratch::carve(Carver& carver, int rows, int vocabulary, const Needs& needs, int children) {
  const auto count = static_cast<std::size_t>(rows);
  const int chunks = chunks_of(vocabulary);
  Scratch scratch;
  scratch.key_stride = std::max({needs.histogram ? std::min(kMaxListed, vocabulary) : 0,
                                 needs.alternatives ? chunks * kMaxAlternatives : 0, chunks * children});
  scratch.child_stride = children;
  scratch.arrivals = carver.take<int>(2 * count);
  scratch.states = carver.take<RowState>(count);
  scratch.partials = carver.take<uint4>(2 * count * chunks);
  scratch.histograms = carver.take<Histogram>(needs.histogram ? count : 0);
  scratch.keys = carver.take<unsigned long long>(count * scratch.key_stride);
  scratch.children = carver.take<BeamCandidate>(count * children);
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
