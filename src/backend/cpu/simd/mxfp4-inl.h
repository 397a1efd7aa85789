// Products with weights in MXFP4. Each weight is widened to its exact value and then multiplied as in product-inl.h, so
// nothing is rounded but the sums.

namespace unspool::cpu::HWY_NAMESPACE {

/// From one block of a panel to the next, in words.
constexpr std::ptrdiff_t kMxfp4BlockWords = std::ptrdiff_t{Mxfp4Layout::kBlockVectors} * kLanes;

constexpr std::array<float, 16> kMxfp4Values = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

/// The value of each lane's lowest code. Highway's table look-up would need the higher bits cleared.
HWY_INLINE Vector mxfp4_value(Words codes) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maskz_permutexvar_ps(0xffff, codes.raw, load(kMxfp4Values.data()).raw)};
#elif HWY_TARGET == HWY_AVX2
  const Vector magnitude{_mm256_permutevar8x32_ps(load(kMxfp4Values.data()).raw, codes.raw)};
  return hn::CopySignToAbs(magnitude, hn::BitCast(Tag(), hn::ShiftLeft<28>(codes)));
#else
  const Words index = hn::And(codes, splat_word(0xf));
  return hn::GatherIndex(Tag(), kMxfp4Values.data(), hn::BitCast(hn::RebindToSigned<Tag>(), index));
#endif
}

/// Calls use(panel, depth, first half, second half) along some blocks of kPanels panels, which it reads side by side.
template <int kPanels, class Use>
HWY_INLINE void widen_mxfp4(const std::uint32_t* weights, std::ptrdiff_t panel_stride, int depth, const Use& use) {
  constexpr std::ptrdiff_t kLookAheadWords = 256;
  for (int block = 0; block < depth; block += kBlockDepth, weights += kMxfp4BlockWords) {
    std::array<std::array<Vector, 2>, kPanels> scales;
#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::uint32_t* pairs = weights + panel * panel_stride;
      BF16Panel::widen(reinterpret_cast<const std::uint16_t*>(pairs), scales[panel][0], scales[panel][1]);
    }
    const std::uint32_t* vector = weights + kLanes;
    for (int k = block; k < block + kBlockDepth; k += Mxfp4Layout::kWordDepth, vector += kLanes) {
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
        if constexpr (kLanes > 1) __builtin_prefetch(vector + panel * panel_stride + kLookAheadWords, 0, 2);
        Words codes = load_words(vector + panel * panel_stride);
#pragma GCC unroll 4
        for (int i = 0; i < Mxfp4Layout::kWordDepth; ++i, codes = hn::ShiftRight<8>(codes)) {
          use(panel, k + i, hn::Mul(mxfp4_value(codes), scales[panel][0]),
              hn::Mul(mxfp4_value(hn::ShiftRight<4>(codes)), scales[panel][1]));
        }
      }
    }
  }
}

/// One row times kPanels panels, with no copy of the weights. Widening them is the limit.
template <int kPanels>
HWY_NOINLINE void multiply_mxfp4_row(const Product& product, int row, int first_panel) {
  const float* input = product.input.row(row);
  std::array<std::array<Vector, 2>, kPanels> sums;
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kPanels; ++i) sums[i / 2][i % 2] = splat(0);
  widen_mxfp4<kPanels>(static_cast<const std::uint32_t*>(product.weights) + first_panel * product.panel_stride,
                       product.panel_stride, product.depth,
                       [&](int panel, int k, Vector first, Vector second) HWY_ATTR {
                         sums[panel][0] = hn::MulAdd(splat(input[k]), first, sums[panel][0]);
                         sums[panel][1] = hn::MulAdd(splat(input[k]), second, sums[panel][1]);
                       });
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kPanels; ++i) {
    const int column = (first_panel + i / 2) * product.sums_spacing + i % 2 * kLanes;
    float* to = product.sums.row(row) + column;
    store(product.add ? hn::Add(load(to), sums[i / 2][i % 2]) : sums[i / 2][i % 2], to);
  }
}

/// Takes at most kTilePanels panels and kMostDepth of the depth, and counts `panel_stride` in words. For more than a
/// few rows it widens the weights once, to bf16.
template <int kMostDepth>
void multiply_mxfp4(Product product) {
  constexpr int kFewRows = 2;
  if (product.rows <= kFewRows) {
    constexpr int kPanels = kRegisters == 32 ? kTilePanels : 2;
    for (int row = 0; row < product.rows; ++row) {
      int panel = 0;
      for (; panel + kPanels <= product.panels; panel += kPanels) multiply_mxfp4_row<kPanels>(product, row, panel);
      for (; panel < product.panels; ++panel) multiply_mxfp4_row<1>(product, row, panel);
    }
    return;
  }
  HWY_ALIGN_MAX std::array<std::uint32_t, std::size_t{kTilePanels} * kMostDepth * kLanes> wide;
  for (std::ptrdiff_t panel = 0; panel < product.panels; ++panel) {
    widen_mxfp4<1>(static_cast<const std::uint32_t*>(product.weights) + panel * product.panel_stride, 0, product.depth,
                   [&](int /*panel*/, int k, Vector first, Vector second) HWY_ATTR {
                     const Words low = hn::ShiftRight<16>(hn::BitCast(BitsTag(), first));
                     hn::StoreU(hn::Or(low, hn::BitCast(BitsTag(), second)), BitsTag(),
                                &wide[(panel * product.depth + k) * kLanes]);
                   });
  }
  product.weights = product.upcoming = wide.data();
  product.panel_stride = std::ptrdiff_t{product.depth} * kPanelWidth;
  multiply<BF16Panel>(product);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
