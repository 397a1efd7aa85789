#pragma once

// scan.h for any trivially copyable type of up to 168 bytes, and any operator whose const call runs on the device.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "unspool/gpu/device/scan_kernels.cuh"
#include "unspool/gpu/runtime/overlap.h"
#include "unspool/gpu/scan.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

template <class T>
void check_request(const Call& call, const Request<T>& request) {
  const Segments* segments = request.segments;
  require_items(call, "count", request.count);
  if (segments != nullptr) require_items(call, "segments.count", segments->count);
  const bool reduces = request.result == Result::kTotal;
  const std::int64_t totals = segments != nullptr ? segments->count : 1;
  const std::int64_t outputs = reduces ? totals : request.count;
  call.require_array("items", request.items, request.count);
  call.require_array("out", request.out, outputs);
  if (reduces || request.out != request.items) {
    call.require_apart("out", request.out, outputs * sizeof(T), "items", request.items, request.count * sizeof(T));
  }
  if (segments == nullptr) return;
  if (segments->count == 0 && request.count > 0) call.refuse("segments.count", "is 0, but there are items");
  call.require_memory("segments.offsets", segments->offsets, segments->count, segments->offset_bytes);
  call.require_apart("out", request.out, outputs * sizeof(T), "segments.offsets", segments->offsets,
                     (segments->count + 1) * segments->offset_bytes);
}

template <class Carry, class T, class Combine>
ScanParams<T, Combine, Carry> params_of(const Request<T>& request, Combine combine) {
  const Segments segments = request.segments != nullptr ? *request.segments : Segments(static_cast<int*>(nullptr), 0);
  ScanParams<T, Combine, Carry> params{request.items,  request.out, request.count, segments,
                                       request.result, {},          combine,       {}};
  if (request.initial != nullptr) std::memcpy(static_cast<void*>(&params.initial), request.initial, sizeof(T));
  return params;
}

template <class T, class Combine>
void scan_in_two_passes(Call& call, const Request<T>& request, Combine combine) {
  constexpr int kMostTiles = KnownTotals<T>::kMostTiles;
  constexpr int kLeastThreadItems = 5;
  const auto to_cover = static_cast<int>((request.count - 1) / (kMostTiles * kThreads) + 1);
  const int thread_items = std::min(std::max(to_cover, kLeastThreadItems) | 1, ScanShared<T>::kThreadItems);
  const auto last = static_cast<unsigned>((request.count - 1) / (thread_items * kThreads));
  TwoPassParams<T, Combine> params{params_of<T>(request, combine), {}, thread_items, 0, true};
  if (!call.take_scratch([&](Carver& carver) { params.known.totals = carver.take<T>(kMostTiles); })) return;

  const auto kernel = two_pass_scan_kernel<T, Combine>;
  Queue queue = call.queue();
  queue.overlap = can_overlap(kernel);
  launch(request.name, kernel, {dim3(last), kThreads, sizeof(ScanShared<T>)}, queue, params);
  params.is_first_pass = false;
  if (request.result == Result::kTotal) params.first_tile = static_cast<int>(last);
  launch(request.name, kernel, {dim3(last + 1 - params.first_tile), kThreads, sizeof(ScanShared<T>)}, queue, params);
}

template <class T, class Combine>
void run(const Request<T>& request, Combine combine, const On& on) {
  Call call(request.name, on);
  check_request(call, request);
  if (request.segments == nullptr) {
    constexpr std::int64_t kTile = ScanShared<T>::kItems;
    if (request.count > kTile && request.count <= kTile * KnownTotals<T>::kMostTiles)
      return scan_in_two_passes(call, request, combine);
    launch_tiles<ScanShared<T>>(call, request.name, scan_kernel<T, Combine>, params_of<T>(request, combine));
  } else if (request.segments->count > 0) {
    launch_tiles<SegmentedShared<T>>(call, request.name, segmented_kernel<T, Combine>,
                                     params_of<Stretch<T, bool>>(request, combine));
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and keywords.
#define UNSPOOL_SCAN_INSTANCES(PREFIX, COMBINE)                       \
  PREFIX void run(const Request<std::uint8_t>&, COMBINE, const On&);  \
  PREFIX void run(const Request<std::int32_t>&, COMBINE, const On&);  \
  PREFIX void run(const Request<std::uint32_t>&, COMBINE, const On&); \
  PREFIX void run(const Request<std::int64_t>&, COMBINE, const On&);  \
  PREFIX void run(const Request<std::uint64_t>&, COMBINE, const On&); \
  PREFIX void run(const Request<float>&, COMBINE, const On&);         \
  PREFIX void run(const Request<double>&, COMBINE, const On&)
// NOLINTEND(bugprone-macro-parentheses)

UNSPOOL_SCAN_INSTANCES(extern template, Sum);
UNSPOOL_SCAN_INSTANCES(extern template, Min);
UNSPOOL_SCAN_INSTANCES(extern template, Max);

}  // namespace unspool::gpu::scanning

#pragma GCC visibility pop
