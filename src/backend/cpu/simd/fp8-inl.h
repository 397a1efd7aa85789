// Products with weights in FP8, whose numbers span too many powers of two for integers. Each weight is widened to its
// value and multiplied as in product-inl.h, so the inputs are not rounded.

namespace unspool::cpu::HWY_NAMESPACE {

/// What widen_fp8() gives is this many times too small.
constexpr float kFp8Unit = 256;
/// The depth that is summed from zero. Its widened weights stay in the L1 cache.
constexpr int kFp8Depth = 128;

/// Loads one row of a panel.
HWY_INLINE std::array<Vector, 2> widen_fp8(const std::uint8_t* row) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  const auto widen = [](const std::uint8_t* codes) {
    const Words words = hn::PromoteTo(BitsTag(), hn::LoadU(hn::Rebind<std::uint8_t, Tag>(), codes));
    return hn::Mul(small_float<4, 3, 0x7f>(words), splat(1 / kFp8Unit));
  };
  return {widen(row), widen(row + kLanes)};
#else
  // An f16 has the same fields, with one more bit of exponent. A copy of the sign lands there, and gives way to the
  // carry out of a magnitude of all ones, which is NaN.
  const hn::Repartition<std::int16_t, Tag> wide;
  const hn::Half<decltype(wide)> half;
  const hn::Rebind<std::int8_t, decltype(wide)> narrow;
  const auto moved =
      hn::ShiftLeft<7>(hn::PromoteTo(wide, hn::LoadU(narrow, reinterpret_cast<const std::int8_t*>(row))));
  const auto halves = hn::Xor(moved, hn::And(hn::Add(moved, hn::Set(wide, 0x80)), hn::Set(wide, 0x4000)));
  const hn::Rebind<hwy::float16_t, Tag> floats;
  return {hn::PromoteTo(Tag(), hn::BitCast(floats, hn::LowerHalf(half, halves))),
          hn::PromoteTo(Tag(), hn::BitCast(floats, hn::UpperHalf(half, halves)))};
#endif
}

/// One panel's weights in a chunk, from depth `first` to `end`.
struct Fp8Weights {
  const std::uint8_t* codes;
  const ChunkScales* scales;
  int scale_shift;
  int first;
  int end;

  /// Calls use(depth after the first, first half, second half).
  template <class Use>
  HWY_INLINE void widen(const Use& use) const {
    constexpr std::ptrdiff_t kLookAhead = 2048;
    for (std::ptrdiff_t k = first; k < end; ++k) {
      const float* scale = scales->values.data() + (k >> scale_shift) * kPanelWidth;
      if constexpr (kLanes > 1) __builtin_prefetch(codes + k * kPanelWidth + kLookAhead, 0, 2);
      const std::array<Vector, 2> numbers = widen_fp8(codes + k * kPanelWidth);
      use(k - first, hn::Mul(numbers[0], load(scale)), hn::Mul(numbers[1], load(scale + kLanes)));
    }
  }
};

/// Takes one panel and at most kFp8Depth. One row needs no copy of the weights, and widening them is its limit.
HWY_NOINLINE void multiply_fp8(const Fp8Weights weights, Product product) {
  if (product.rows == 1) {
    const float* input = product.input.data;
    Vector first_sum = splat(0);
    Vector second_sum = splat(0);
    weights.widen([&](std::ptrdiff_t k, Vector first, Vector second) HWY_ATTR {
      first_sum = hn::MulAdd(splat(input[k]), first, first_sum);
      second_sum = hn::MulAdd(splat(input[k]), second, second_sum);
    });
    float* to = product.sums.data;
    store(product.add ? hn::Add(load(to), first_sum) : first_sum, to);
    store(product.add ? hn::Add(load(to + kLanes), second_sum) : second_sum, to + kLanes);
    return;
  }
  HWY_ALIGN_MAX std::array<float, std::size_t{kFp8Depth} * kPanelWidth> values;
  weights.widen([&](std::ptrdiff_t k, Vector first, Vector second) HWY_ATTR {
    store(first, &values[k * kPanelWidth]);
    store(second, &values[k * kPanelWidth + kLanes]);
  });
  product.weights = product.upcoming = values.data();
  multiply<F32Panel>(product);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
