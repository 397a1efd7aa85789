#include "models/layers/distance_buckets.h"

#include <algorithm>
#include <cmath>

namespace unspool {
namespace {

int bucket_of(int distance, int count, int max_distance) {
  const int exact = count / 2;
  if (distance < exact) return distance;
  // Rounded to fp32 at each step, as in transformers: some distances lie exactly on a boundary.
  const auto log_of = [](double ratio) { return static_cast<float>(std::log(ratio)); };
  const float share = log_of(static_cast<float>(distance) / static_cast<float>(exact)) /
                      log_of(static_cast<double>(max_distance) / exact);
  return std::min(exact + static_cast<int>(share * static_cast<float>(count - exact)), count - 1);
}

}  // namespace

std::vector<std::int64_t> DistanceBuckets::by_distance(bool both_ways) const {
  const int each_way = both_ways ? count / 2 : count;
  std::vector<std::int64_t> buckets;
  buckets.reserve(2 * max_distance + 1);
  for (int before = max_distance; before >= 0; --before) buckets.push_back(bucket_of(before, each_way, max_distance));
  for (int after = 1; after <= max_distance; ++after) {
    buckets.push_back(both_ways ? each_way + bucket_of(after, each_way, max_distance) : 0);
  }
  return buckets;
}

}  // namespace unspool
