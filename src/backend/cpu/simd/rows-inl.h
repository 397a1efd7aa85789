// Passes over one row: norms, rotations, and the parts of a softmax.

namespace unspool::cpu::HWY_NAMESPACE {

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

float largest(std::span<const float> values) {
  Vector top = splat(-kInfinity);
  for (std::size_t i = 0; i < values.size(); i += kLanes) top = hn::Max(top, load_or(values, i, -kInfinity));
  // On some targets MaxOfLanes() never gives -infinity.
  std::array<float, kLanes> lanes{};
  store(top, lanes.data());
  return *std::max_element(lanes.begin(), lanes.end());
}

int find_at_least(std::span<const float> values, float floor) {
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const auto lane = hn::FindFirstTrue(Tag(), hn::Ge(load_or(values, i, -kInfinity), splat(floor)));
    if (lane >= 0) return static_cast<int>(std::min(i + lane, values.size()));
  }
  return static_cast<int>(values.size());
}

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

void weigh(std::span<const float> values, float top, float temperature, float* weights) {
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    store(exp_nonpositive(hn::Div(hn::Sub(load_or(values, i, top), splat(top)), splat(temperature))), weights + i);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
