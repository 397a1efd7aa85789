// The fp32 GEMM and GEMV, under linear layers and attention alike. "Depth" is K, the dimension that is summed over, and
// a "panel" is the weights of two vectors' worth of outputs (see PackedMatrix).

namespace unspool::cpu::HWY_NAMESPACE {

/// Most cores draw more from memory in four sequential streams than in one or two.
constexpr int kTilePanels = 4;

/// sums[rows, panels * kPanelWidth] = input[rows, depth] * weights, or that added to them.
struct Product {
  MatrixView input;
  int rows;
  int depth;
  const void* weights;
  /// From one panel to the next, in elements.
  std::ptrdiff_t panel_stride;
  int panels;
  MatrixView sums;
  bool add;
  /// Weights of about this size that a later product will read. They are only prefetched, so need not all exist.
  const void* upcoming;
  /// From one panel's sums to the next's.
  int sums_spacing = kPanelWidth;
};

// Each format's widen() loads one row of a panel as two vectors of fp32.
struct F32Panel {
  using Element = float;
  static HWY_INLINE void widen(const Element* row, Vector& first, Vector& second) {
    first = load(row);
    second = load(row + kLanes);
  }
};

struct BF16Panel {
  using Element = std::uint16_t;
  static HWY_INLINE void widen(const Element* row, Vector& first, Vector& second) {
    const auto pairs = hn::LoadU(BitsTag(), reinterpret_cast<const std::uint32_t*>(row));
    first = hn::BitCast(Tag(), hn::ShiftLeft<16>(pairs));
    second = hn::BitCast(Tag(), hn::And(pairs, hn::Set(BitsTag(), 0xffff0000)));
  }
};

struct F16Panel {
  using Element = std::uint16_t;
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's own conversion for these targets branches, and turns infinities and NaNs into finite numbers.
  static inline const std::array<float, 1 << 16>& table() {
    static const auto values = [] {
      std::array<float, 1 << 16> all{};
      for (std::size_t bits = 0; bits < all.size(); ++bits) all[bits] = f16_to_float(bits);
      return all;
    }();
    return values;
  }
  const float* values = table().data();

  HWY_INLINE void widen(const Element* row, Vector& first, Vector& second) const {
    std::array<float, kPanelWidth> wide{};
#pragma GCC unroll 8
    for (int i = 0; i < kPanelWidth; ++i) wide[i] = values[row[i]];
    F32Panel::widen(wide.data(), first, second);
  }
#else
  static HWY_INLINE void widen(const Element* row, Vector& first, Vector& second) {
    const hn::Rebind<hwy::float16_t, Tag> half;
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(row);
    first = hn::PromoteTo(Tag(), hn::LoadU(half, halves));
    second = hn::PromoteTo(Tag(), hn::LoadU(half, halves + kLanes));
  }
#endif
};

/// The micro-kernel: kRows rows of input times kPanels panels of weights, with all the sums in registers.
///
/// Each lane holds one output column. A step along the depth widens one row of each panel to fp32, and multiplies it by
/// one broadcast input of each row. A lane only ever adds its own products, in order, so the shape of the tile changes
/// no bit. One thread runs a tile. With one row, as in decode, memory bandwidth is the limit; from about six rows, the
/// multiply-add units are.
template <class Panel, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Product& product, int first_row, int first_panel) {
  constexpr int kVectors = 2 * kPanels;
  const Panel format;
  const auto* weights =
      static_cast<const typename Panel::Element*>(product.weights) + first_panel * product.panel_stride;
  const MatrixView input = product.input.from_row(first_row);

  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);

  // Each tile prefetches its rows' share of the upcoming weights, so memory is busy for as long as the multipliers are.
  constexpr int kRowBytes = kPanelWidth * sizeof *weights;
  const std::ptrdiff_t panel_bytes = product.panel_stride * sizeof *weights;
  const char* upcoming = static_cast<const char*>(product.upcoming) + first_panel * panel_bytes +
                         product.depth * kRowBytes * first_row / product.rows;
  const std::ptrdiff_t pace = ceil_div(kRowBytes * kRows, product.rows);

  // Either the inputs or the widened weights stay in registers, whichever are fewer.
  constexpr int kAtOnce = kRows > kVectors ? kVectors : 2;
#pragma GCC unroll 2
  for (std::ptrdiff_t k = 0; k < product.depth; ++k, weights += kPanelWidth, upcoming += pace) {
#pragma GCC unroll 4
    for (int first = 0; first < kVectors; first += kAtOnce) {
      std::array<Vector, kAtOnce> wide;
#pragma GCC unroll 4
      for (int v = 0; v < kAtOnce; v += 2) {
        const int panel = (first + v) / 2;
        if constexpr (kLanes > 1) __builtin_prefetch(upcoming + panel * panel_bytes, 0, 2);
        format.widen(weights + panel * product.panel_stride, wide[v], wide[v + 1]);
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Vector x = splat(input.row(r)[k]);
#pragma GCC unroll 4
        for (int v = 0; v < kAtOnce; ++v) sums[r][first + v] = hn::MulAdd(x, wide[v], sums[r][first + v]);
      }
    }
  }

  const MatrixView output = product.sums.from_row(first_row);
  const bool add = product.add;
  const int spacing = product.sums_spacing;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int column = (first_panel + i % kVectors / 2) * spacing + i % 2 * kLanes;
    float* to = output.row(i / kVectors) + column;
    const Vector sum = sums[i / kVectors][i % kVectors];
    store(add ? hn::Add(load(to), sum) : sum, to);
  }
}

/// Covers the panels from `panel` on with the widest tiles whose sums, operands and one mask fit in the registers.
template <class Panel, int kRows, int kPanels = kTilePanels>
HWY_INLINE void multiply_rows(const Product& product, int row, int panel = 0) {
  if constexpr (2 * kPanels * kRows + std::min(2 * kPanels + 1, kRows + 2) + 1 <= kRegisters) {
    for (; panel + kPanels <= product.panels; panel += kPanels) {
      multiply_tile<Panel, kRows, kPanels>(product, row, panel);
    }
  }
  if constexpr (kPanels > 1) multiply_rows<Panel, kRows, kPanels / 2>(product, row, panel);
}

/// Covers the rows from `row` on with tiles of kRows rows, and what is left with a shorter one.
template <class Panel, int kRows = kTileRows>
void multiply(const Product& product, int row = 0) {
  for (; row + kRows <= product.rows; row += kRows) {
    // A tile of one or two rows would stall on its weights, so the last seven or eight rows are split evenly: 4 + 3, or
    // 4 + 4.
    if constexpr (kRows == kTileRows) {
      const int rest = product.rows - row - kRows;
      if (rest == 1 || rest == 2) return multiply<Panel, kRows - 2>(product, row);
    }
    multiply_rows<Panel, kRows>(product, row);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) multiply<Panel, kRows - 1>(product, row);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
