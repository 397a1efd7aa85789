#pragma once

#include <cstdint>
#include <vector>

namespace unspool {

/// T5's relative positions. Near distances have a bucket each, and farther ones share buckets that grow geometrically.
struct DistanceBuckets {
  /// At least 4.
  int count = 0;
  /// Above count / 2. All distances from here on are in the last bucket.
  int max_distance = 0;

  /// The bucket of a key at each distance after its query, from -max_distance to max_distance. An encoder sees both
  /// ways, and gives half of its buckets to each.
  std::vector<std::int64_t> by_distance(bool both_ways) const;
};

}  // namespace unspool
