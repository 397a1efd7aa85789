#include "backend/sampling/beams.h"

#include <algorithm>
#include <cstddef>
#include <limits>

namespace unspool {
namespace {

bool is_end(const BeamCandidate& candidate, const BeamStep& search) {
  return std::ranges::find(search.end_tokens, candidate.token) != search.end_tokens.end();
}

}  // namespace

std::vector<BeamCandidate> seat_beams(std::span<const BeamCandidate> best, int width) {
  std::vector<BeamCandidate> beams(width);
  for (int beam = 0; beam < width; ++beam) {
    beams[beam] = {.parent = beam, .score = -std::numeric_limits<float>::infinity()};
  }
  std::vector<bool> taken(width);
  std::vector<BeamCandidate> movers;
  for (const BeamCandidate& candidate : best.first(std::min(best.size(), beams.size()))) {
    if (taken[candidate.parent]) {
      movers.push_back(candidate);
    } else {
      taken[candidate.parent] = true;
      beams[candidate.parent] = candidate;
    }
  }
  int beam = 0;
  for (const BeamCandidate& candidate : movers) {
    while (taken[beam]) ++beam;
    beams[beam++] = candidate;
  }
  return beams;
}

std::vector<BeamCandidate> seat_next_beams(std::span<const BeamCandidate> ranked, const BeamStep& search) {
  std::vector<BeamCandidate> best(ranked.begin(), ranked.end());
  std::erase_if(best, [&](const BeamCandidate& candidate) { return is_end(candidate, search); });
  return seat_beams(best, search.width());
}

int children_to_rank(const BeamStep& search) { return 2 * search.width() + static_cast<int>(search.end_tokens.size()); }

std::vector<BeamCandidate> rank_candidates(std::span<const BeamCandidate> children, const BeamStep& search) {
  struct Entry {
    float key;
    std::size_t child;
  };
  std::vector<Entry> heap;
  heap.reserve(children.size());
  float sibling = 0;
  for (std::size_t i = 0; i < children.size(); ++i) {
    sibling = i > 0 && children[i - 1].parent == children[i].parent ? sibling + 1 : 0;
    heap.push_back({children[i].score - search.diversity_rate * sibling, i});
  }
  const auto worse = [](const Entry& a, const Entry& b) { return a.key != b.key ? a.key < b.key : a.child > b.child; };
  std::ranges::make_heap(heap, worse);

  std::vector<BeamCandidate> ranked;
  const std::size_t width = search.slots.size();
  for (; !heap.empty() && ranked.size() < 2 * width; heap.pop_back()) {
    std::ranges::pop_heap(heap, worse);
    const BeamCandidate& candidate = children[heap.back().child];
    if (ranked.size() < width || !is_end(candidate, search)) ranked.push_back(candidate);
  }
  return ranked;
}

}  // namespace unspool
