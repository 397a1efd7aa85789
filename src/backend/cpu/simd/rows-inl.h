// Kernels that pass over one row: norms, element-wise operations, RoPE, and the parts of the sampler's softmax. One
// thread takes a whole row, a vector of consecutive values at a time, and callers give different rows to different
// threads.

namespace unspool::cpu::HWY_NAMESPACE {

/// RMS norm, or layer norm if `centred`. It makes one pass for the mean (layer norm only), one for the variance and one
/// to scale. Each lane keeps a partial sum, and the lanes are added at the end. The row stays in the CPU cache between
/// passes, so the latency of the chain of additions limits the sums.
void norm(const NormTask& task) {
  const std::span<const float> input(task.input, task.width);
  const auto width = static_cast<float>(task.width);
  float mean = 0;
  if (task.centred) {
    Vector sum = splat(0);
    for (int i = 0; i < task.width; i += kLanes) sum = hn::Add(sum, load_or(input, i, 0));
    mean = sum_of(sum) / width;
  }
  Vector squares = splat(0);
  for (int i = 0; i < task.width; i += kLanes) {
    const Vector deviation = hn::Sub(load_or(input, i, mean), splat(mean));
    squares = hn::MulAdd(deviation, deviation, squares);
  }
  const Vector scale = splat(1 / std::sqrt(sum_of(squares) / width + task.epsilon));
  for (int i = 0; i < task.width; i += kLanes) {
    const Vector value = hn::Mul(hn::Mul(hn::Sub(load_or(input, i, 0), splat(mean)), scale), load(task.gain + i));
    store_within(task.bias == nullptr ? value : hn::Add(value, load(task.bias + i)), {task.output, input.size()}, i);
  }
}

/// Loads and stores are the limit, unless there is an activation.
void elementwise(const ElementwiseTask& shared_task) {
  // A vector store may alias anything, so a copy keeps the task in registers.
  const ElementwiseTask task = shared_task;
  const auto width = static_cast<std::size_t>(task.width);
  for (std::size_t i = 0; i < width; i += kLanes) {
    Vector value = load_or({task.input, width}, i, 0);
    if (task.activation) value = activate(*task.activation, value);
    if (task.multiplier != nullptr) value = hn::Mul(value, load_or({task.multiplier, width}, i, 0));
    value = hn::Mul(value, splat(task.scale));
    if (task.addend != nullptr) value = hn::Add(value, load_or({task.addend, width}, i, 0));
    store_within(value, {task.output, width}, i);
  }
}

/// RoPE on one head, in place. The two values of a pair lie in neighbouring lanes, so one swap of lanes gives each its
/// partner. Loads and stores are the limit.
void rotate(std::span<float> pairs, const float* cosines, const float* sines) {
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; i + kLanes <= pairs.size(); i += kLanes) {
    const Vector x = load(&pairs[i]);
    store(hn::Add(hn::Mul(x, load(cosines + i)), hn::Mul(hn::Reverse2(Tag(), x), load(sines + i))), &pairs[i]);
  }
#endif
  for (; i < pairs.size(); i += 2) {
    const float x = pairs[i];
    pairs[i] = x * cosines[i] + pairs[i + 1] * sines[i];
    pairs[i + 1] = pairs[i + 1] * cosines[i + 1] + x * sines[i + 1];
  }
}

/// The maximum. Each lane keeps its own, at one load and one comparison a vector, and the lanes are compared at the
/// end.
float largest(std::span<const float> values) {
  Vector top = splat(-kInfinity);
  for (std::size_t i = 0; i < values.size(); i += kLanes) top = hn::Max(top, load_or(values, i, -kInfinity));
  // On some targets MaxOfLanes() never gives -infinity.
  std::array<float, kLanes> lanes{};
  store(top, lanes.data());
  return *std::max_element(lanes.begin(), lanes.end());
}

/// Compares a vector at a time and stops at the first hit, so the sampler skips low logits as fast as it can load them.
int find_at_least(std::span<const float> values, float floor) {
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const auto lane = hn::FindFirstTrue(Tag(), hn::Ge(load_or(values, i, -kInfinity), splat(floor)));
    if (lane >= 0) return static_cast<int>(std::min(i + lane, values.size()));
  }
  return static_cast<int>(values.size());
}

/// The softmax's denominator. Lanes sum short runs in fp32, and the runs are added in double. The polynomial in exp is
/// the limit.
double sum_exp(std::span<const float> values, float top) {
  // One long sum in fp32 would lose the many small terms that follow a large one.
  constexpr std::size_t kRun = std::size_t{32} * kLanes;
  double total = 0;
  for (std::size_t first = 0; first < values.size(); first += kRun) {
    Vector sum = splat(0);
    for (std::size_t i = first; i < std::min(first + kRun, values.size()); i += kLanes) {
      sum = hn::Add(sum, exp_nonpositive(hn::Sub(load_or(values, i, -kInfinity), splat(top))));
    }
    total += sum_of(sum);
  }
  return total;
}

/// Subtracts `amount` from each value. It widens half a vector of floats at a time to doubles, and those conversions
/// are most of the work.
void subtract(std::span<const float> values, double amount, float* differences) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  std::size_t i = 0;
  for (; i + hn::Lanes(wide) <= values.size(); i += hn::Lanes(wide)) {
    const auto difference = hn::Sub(hn::PromoteTo(wide, hn::LoadU(narrow, values.data() + i)), hn::Set(wide, amount));
    hn::StoreU(hn::DemoteTo(narrow, difference), narrow, differences + i);
  }
  for (; i < values.size(); ++i) differences[i] = static_cast<float>(values[i] - amount);
}

/// The softmax's numerators at a temperature. The division and exp are the limit. It stores whole vectors, so `weights`
/// needs room up to a multiple of kLanes.
void weigh(std::span<const float> values, float top, float temperature, float* weights) {
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    store(exp_nonpositive(hn::Div(hn::Sub(load_or(values, i, top), splat(top)), splat(temperature))), weights + i);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
