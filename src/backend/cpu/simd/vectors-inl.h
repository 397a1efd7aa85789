// The vector type of the instruction set being compiled, and element-wise functions: exp and the activations.

namespace unspool::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToUnsigned<Tag>;
using Vector = hn::Vec<Tag>;

constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));
constexpr int kPanelWidth = 2 * kLanes;
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
static_assert(kPageTokens % kPanelWidth == 0 && kRowPadding % kPanelWidth == 0);

HWY_INLINE Vector splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vector values, float* to) { hn::StoreU(values, Tag(), to); }
HWY_INLINE float sum_of(Vector values) { return hn::GetLane(hn::SumOfLanes(Tag(), values)); }

/// The vector at values[first], with `fill` in the lanes past the end.
HWY_INLINE Vector load_or(std::span<const float> values, std::size_t first, float fill) {
  if (HWY_LIKELY(first + kLanes <= values.size())) return load(values.data() + first);
  std::array<float, kLanes> lanes{};
  for (std::size_t i = 0; i < kLanes; ++i) lanes[i] = first + i < values.size() ? values[first + i] : fill;
  return load(lanes.data());
}

/// Stores at to[first], without the lanes past the end.
HWY_INLINE void store_within(Vector values, std::span<float> to, std::size_t first) {
  if (HWY_LIKELY(first + kLanes <= to.size())) return store(values, to.data() + first);
  std::array<float, kLanes> lanes{};
  store(values, lanes.data());
  for (std::size_t i = 0; i < kLanes && first + i < to.size(); ++i) to[first + i] = lanes[i];
}

/// Coefficients go from the highest power down.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// exp(x) for x up to 0, within about an ulp. NaN stays NaN. Below -64 it is 0, which keeps subnormal numbers, and
/// their cost, out of later products.
HWY_INLINE Vector exp_nonpositive(Vector x) {
  // Adding this rounds to an integer n, and leaves n + 127 in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = hn::Sub(rounded, rounder);
  // ln 2 in two parts, the first so short that its product with n is exact.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Vector r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Vector exp_r = polynomial(r, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1.F, 1.F);
  const Vector power = hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(BitsTag(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-64)), hn::Mul(exp_r, power));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(splat(1), small));
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector small = exp_nonpositive(hn::Mul(hn::Abs(x), splat(-2)));
  return hn::CopySign(hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small)), x);
}

/// exp(-x^2 / 2).
HWY_INLINE Vector bell_curve(Vector x) {
  const Vector z = hn::Mul(x, splat(1 / std::numbers::sqrt2_v<float>));
  return exp_nonpositive(hn::Neg(hn::Mul(z, z)));
}

/// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
HWY_INLINE Vector normal_cdf(Vector x, Vector bell) {
  const Vector z = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Vector t = hn::Div(splat(1), polynomial(z, 0.3275911F, 1.F));
  const Vector series = polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.F);
  const Vector tail = hn::Mul(hn::Mul(splat(0.5F), series), bell);
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Vector activate(Activation function, Vector x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  constexpr float kTanhScale = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  switch (function) {
    case Activation::kRelu: return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
    case Activation::kGelu: return hn::Mul(x, normal_cdf(x, bell_curve(x)));
    case Activation::kGeluTanh:
      return hn::Mul(x, sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * kTanhScale, kTanhScale))));
    case Activation::kSigmoid: return sigmoid(x);
    case Activation::kTanh: return hyperbolic_tangent(x);
    case Activation::kSilu: return hn::Mul(x, sigmoid(x));
  }
  return x;
}

/// As in Gating. Unlike Min() and Max(), comparisons keep a NaN on every target.
HWY_INLINE Vector limited_gate(Vector gate, Vector up, float limit) {
  gate = hn::IfThenElse(hn::Gt(gate, splat(limit)), splat(limit), gate);
  up = hn::IfThenElse(hn::Gt(hn::Abs(up), splat(limit)), hn::CopySign(splat(limit), up), up);
  return hn::Mul(hn::Mul(hn::Add(up, splat(1)), gate), sigmoid(hn::Mul(gate, splat(1.702F))));
}

}  // namespace unspool::cpu::HWY_NAMESPACE
