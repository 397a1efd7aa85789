#include "backend/cuda/host/expert_offload.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/weights/upload.h"

namespace unspool::cuda {
namespace {

/// What the host has written or will read must not meet a kernel that starts early.
gpu::Queue in_order(const gpu::Queue& queue) { return {queue.stream, queue.limits}; }

}  // namespace

ExpertOffload::ExpertOffload(std::unique_ptr<HostExperts> host, const Plan& plan, const Weights& weights,
                             Precision precision, int most_rows, const gpu::Stream& stream, const gpu::Queue& queue)
    : host_(std::move(host)),
      memory_(host_->load()),
      locked_(memory_),
      precision_(precision),
      stream_(stream),
      copy_(weights.prefetch_room()) {
  const std::vector<HostExperts::Layer> layers = host_->layers();
  const auto stage_of = [&](const HostExperts::Layer& layer) -> const fused::Experts& {
    return std::get<fused::Experts>(plan.stages[layer.stage]);
  };
  std::size_t widest = 0;
  std::size_t offset_count = 0;
  for (const HostExperts::Layer& layer : layers) {
    for (const ValueId value : {layer.stage, stage_of(layer).input, stage_of(layer).logits}) {
      widest = std::max<std::size_t>(widest, padded(plan.values[value].width));
    }
    offset_count += layer.gate_up.offsets.size() + layer.down.offsets.size();
  }
  std::int64_t* offsets = nullptr;
  int* overflowed = nullptr;
  const auto place = [&](gpu::Carver carver) {
    for (Shared* rows : {&input_, &logits_, &output_}) rows->data = carver.take<float>(widest * most_rows);
    offsets = carver.take<std::int64_t>(offset_count);
    overflowed = carver.take<int>(1);
    return carver.bytes();
  };
  pinned_ = gpu::Buffer::on_host(place({}));
  place(gpu::Carver(pinned_));
  *overflowed = 0;

  // Each stack is fetched once now, so that no request meets a weight that the device cannot take.
  const auto prepare = [&](const HostExperts::Stack& stack, const Weight& first) {
    const FetchParams params{weights.stack(first), stack.panels, locked_.on_device(), offsets, nullptr, overflowed};
    offsets = std::ranges::copy(stack.offsets, offsets).out;
    fetch_stack(in_order(queue), precision, params);
    stream.wait();
    if (*overflowed != 0) refuse_overflow(first.name() + " or another expert", params.stack.all, precision);
    stacks_.push_back(stack_of(stack, params));
  };
  for (const HostExperts::Layer& layer : layers) {
    first_stacks_[layer.stage] = stacks_.size();
    prepare(layer.gate_up, stage_of(layer).gate_up.front().weight);
    prepare(layer.down, stage_of(layer).down.front().weight);
  }
}

// Matrices do not overlap, so one ends at the latest where the next starts.
ExpertOffload::Stack ExpertOffload::stack_of(const HostExperts::Stack& host, const FetchParams& whole) const {
  const std::int64_t start = std::ranges::min(host.offsets);
  Stack stack{whole, start, start};
  for (const std::int64_t offset : host.offsets) {
    if (offset - start <= std::ssize(copy_)) stack.copy_end = std::max(stack.copy_end, offset);
  }
  return stack;
}

void ExpertOffload::begin(const gpu::Queue& queue, ValueId stage, const DeviceValue& input, const DeviceValue& logits,
                          int rows) {
  stage_ = stage;
  rows_ = rows;
  input_.width = input.width;
  logits_.width = logits.width;
  elementwise(queue, precision_.activations(), {input, input_.for_device(), rows});
  elementwise(queue, precision_.activations(), {logits, logits_.for_device(), rows});
  arrived_.record(stream_);
}

void ExpertOffload::finish(const gpu::Queue& queue, const DeviceValue& output) {
  output_.width = output.width;
  arrived_.wait();
  host_->mix(stage_, rows_, input_.for_host(), logits_.for_host(), output_.for_host());
  elementwise(in_order(queue), precision_.activations(),
              {output_.for_device(), {output.wide, nullptr, output.width}, rows_});
}

void ExpertOffload::mix_on_device(const gpu::Queue& queue, ValueId stage, const ExpertsParams& params) {
  std::size_t index = first_stacks_.at(stage);
  mix_fetched_experts(queue, precision_, params, [&] { fetch(queue, index++, params); });
}

void ExpertOffload::fetch(const gpu::Queue& queue, std::size_t index, const ExpertsParams& params) {
  FetchParams fetch = stacks_[index].whole;
  fetch.first_rows = params.offsets;
  if (copied_ == index) {
    order_.impose(copier_, stream_);
    fetch.copy_end = stacks_[index].copy_end;
    fetch.copy_start = stacks_[index].copy_start;
    fetch.copy = copy_.data();
  }
  fetch_stack(in_order(queue), precision_, fetch);

  // The copy starts before the router has run, so it pays only where most experts will have rows.
  if (index + 1 == stacks_.size() || params.rows * params.router.slots < 2 * params.router.experts) return;
  const Stack& next = stacks_[copied_.emplace(index + 1)];
  order_.impose(stream_, copier_);
  copier_.copy(copy_.data(), &memory_[next.copy_start], next.copy_end - next.copy_start);
}

}  // namespace unspool::cuda
