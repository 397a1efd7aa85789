#include "backend/cuda/late_masks.h"

#include <algorithm>
#include <cstring>

#include "backend/checks.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {

LateMasks::LateMasks(int vocabulary, int step_picks, int results)
    : vocabulary_(vocabulary),
      words_(ceil_div(vocabulary, 32)),
      host_(gpu::Buffer::on_host(sizeof(std::uint32_t) * words_ * step_picks)),
      device_(gpu::Buffer::on_device(sizeof(std::uint32_t) * words_ * results)) {}

void LateMasks::expect(const Step& step, int first_result) {
  first_result_ = first_result;
  wanted_.clear();
  int index = 0;
  for (const Span& span : step.spans) {
    for (const Pick& pick : span.picks) {
      if (pick.allowed || pick.allowed_later) wanted_.push_back({index, pick.allowed_later, pick.allowed});
      ++index;
    }
  }
}

void LateMasks::upload(std::span<const SharedMask> late) {
  const auto awaited = std::ranges::count_if(wanted_, &Wanted::is_late);
  if (std::ssize(late) != awaited) fail("the step awaits {} masks, not {}", awaited, late.size());
  const std::size_t bytes = sizeof(std::uint32_t) * words_;
  auto next = late.begin();
  for (const Wanted& each : wanted_) {
    const SharedMask& mask = each.is_late ? *next++ : each.mask;
    check_mask(mask, vocabulary_);
    char* const place = host_.data() + each.pick * bytes;
    if (mask) {
      std::memcpy(place, mask->data(), bytes);
    } else {
      std::memset(place, 0xFF, bytes);
    }
  }
  const int first = wanted_.front().pick;
  stream_.copy(device_.data() + (first_result_ + first) * bytes, host_.data() + first * bytes,
               (wanted_.back().pick + 1 - first) * bytes);
  stream_.wait();
}

bool has_late_masks(const Step& step) {
  return std::ranges::any_of(step.spans,
                             [](const Span& span) { return std::ranges::any_of(span.picks, &Pick::allowed_later); });
}

}  // namespace unspool::cuda
