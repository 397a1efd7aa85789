#include "engine/pooling/generators.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace unspool {
namespace {

struct Listings {
  std::mutex mutex;
  std::vector<const GeneratorListing*> all;
};

/// It is never destroyed, since an engine may be static too. A child of fork() has none of the engines' threads.
Listings& listings() {
  static Listings* shared = [] {
    pthread_atfork(nullptr, nullptr, [] { shared = new Listings; });
    return new Listings;
  }();
  return *shared;
}

}  // namespace

GeneratorListing::GeneratorListing(std::string device, std::function<bool()> is_busy)
    : device_(std::move(device)), is_busy_(std::move(is_busy)) {
  const std::lock_guard lock(listings().mutex);
  listings().all.push_back(this);
}

GeneratorListing::~GeneratorListing() {
  const std::lock_guard lock(listings().mutex);
  std::erase(listings().all, this);
}

bool GeneratorListing::any_is_on(std::string_view device) {
  const std::lock_guard lock(listings().mutex);
  return std::ranges::any_of(listings().all, [&](const GeneratorListing* each) { return each->device_ == device; });
}

bool GeneratorListing::any_is_busy_on(std::string_view device) {
  const std::lock_guard lock(listings().mutex);
  return std::ranges::any_of(listings().all,
                             [&](const GeneratorListing* each) { return each->device_ == device && each->is_busy_(); });
}

}  // namespace unspool
