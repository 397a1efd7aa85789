#include "dispatch/primitives.h"
#include "dispatch/staged.h"

namespace unspool::dispatch {
namespace {

gpu::Logits logits_of(const Sample& job) {
  switch (job.type) {
    case Type::kF32: return {static_cast<const float*>(job.logits), job.shape};
    case Type::kF16: return {static_cast<const gpu::F16*>(job.logits), job.shape};
    case Type::kBF16: return {static_cast<const gpu::BF16*>(job.logits), job.shape};
    default: refuse_type("sample", job.type);
  }
}

}  // namespace

void sample(const Sample& job, gpu::On on) {
  const gpu::Logits logits = logits_of(job);
  const auto choose = [&](const gpu::SampleSettings* settings, gpu::On rest) {
    gpu::sample(logits, settings, job.sampled, {}, rest);
  };
  const PerRow<float>& temperature = job.settings.temperature;
  if (temperature.rows == nullptr && temperature.all == 0) return choose(nullptr, on);
  with_staged<gpu::SampleSettings>(
      "sample", job.shape.rows, on,
      [&](const gpu::Queue& queue, gpu::SampleSettings* settings) {
        write_settings(queue, settings, job.shape.rows, job.settings);
      },
      choose);
}

}  // namespace unspool::dispatch
