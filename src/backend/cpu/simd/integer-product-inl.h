// The integer GEMM and GEMV, of int8 inputs and quantised weights.
//
// The products of 16 or 32 inputs are added exactly, in integers. Then sum += (integer * weight's scale) * input's
// scale, and sum -= weight's offset * inputs' total, one after another in one lane, so the shape of a tile changes no
// bit. A tile is compiled for a kind of code. All else about a format is data: floats from decode_scales(), and
// branches that always go the same way.

namespace unspool::cpu::HWY_NAMESPACE {

constexpr int kQuantisedTileRows = kLanes == 1 ? 2 : kRegisters == 32 ? kTileRows : 4;
/// From this many tiles of rows on, the multipliers limit the speed, and each panel in turn stays in the L1 cache.
constexpr int kResidentTiles = 3;

/// One chunk of the depth, for some panels.
struct QuantisedProduct {
  const CodeLayout* layout;
  const std::byte* input;
  std::ptrdiff_t input_stride;
  int rows;
  /// In whole blocks.
  int depth;
  const std::uint32_t* codes;
  /// From one panel to the next, in words.
  std::ptrdiff_t panel_stride;
  /// One for each panel.
  const ChunkScales* scales;
  int panels;
  /// As in Product.
  MatrixView sums;
  int sums_spacing;
  bool add;
  const void* upcoming;
  /// How much of that to prefetch for each run.
  int run_bytes;
};

/// What a tile reads of a CodeLayout. A vector store may alias anything, so a copy keeps it in registers.
struct SumRules {
  explicit SumRules(const CodeLayout& layout)
      : depth(layout.sum_depth),
        scale_shift(layout.scale_shift),
        has_offsets(layout.has_offsets),
        has_long_scales(layout.has_long_scales) {}

  std::ptrdiff_t input_bytes() const { return std::ptrdiff_t{depth} + std::ptrdiff_t{sizeof(InputHeader)}; }
  const float* scales_at(const ChunkScales& scales, int k) const {
    return scales.values.data() + std::ptrdiff_t{k >> scale_shift} * kPanelWidth;
  }

  int depth;
  int scale_shift;
  bool has_offsets;
  bool has_long_scales;
};

template <int kRows>
using TileSums = std::array<std::array<Vector, 2>, kRows>;
template <int kRows>
using TileDots = std::array<std::array<Words, 2>, kRows>;

/// Where one integer sum's operands lie.
struct SumOperands {
  const std::byte* input;
  std::ptrdiff_t input_stride;
  const std::uint32_t* codes;
  const float* scales;
  /// Each run prefetches from here, and moves on by `pace`.
  const char* upcoming = nullptr;
  std::ptrdiff_t pace = 0;
};

/// Adds one step of a run, and prefetches its share of kFetches CPU cache lines.
template <class Dot, int kStep, int kFetches, class Kind, int kRows>
HWY_INLINE void add_step(const Kind& kind, const SumOperands& run, TileDots<kRows>& dots) {
#pragma GCC unroll 4
  for (int line = kStep * kFetches / kRunSteps; line < (kStep + 1) * kFetches / kRunSteps; ++line) {
    __builtin_prefetch(run.upcoming + line * kCacheLineBytes, 0, 2);
  }
  const Words first = kind.template operand<2 * kStep>(run.codes);
  const Words second = kind.template operand<2 * kStep + 1>(run.codes);
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const auto x =
        Dot::inputs(header_at(run.input + r * run.input_stride).codes() + std::ptrdiff_t{kStep} * kStepDepth);
    dots[r][0] = Dot::add(dots[r][0], first, x);
    dots[r][1] = Dot::add(dots[r][1], second, x);
  }
}

/// Adds one run, and moves on to the next.
template <class Dot, int kFetches, class Kind, int kRows>
HWY_INLINE void add_run(const Kind& kind, SumOperands& run, TileDots<kRows>& dots) {
  add_step<Dot, 0, kFetches, Kind, kRows>(kind, run, dots);
  add_step<Dot, 1, kFetches, Kind, kRows>(kind, run, dots);
  add_step<Dot, 2, kFetches, Kind, kRows>(kind, run, dots);
  add_step<Dot, 3, kFetches, Kind, kRows>(kind, run, dots);
  run.input += kRunDepth;
  run.codes += Kind::kBits * kLanes;
  run.upcoming += run.pace;
}

template <class Dot>
concept ShortSums = Dot::kIsShort;
template <class Dot>
concept LongSums = !ShortSums<Dot>;

/// add_sum() for short sums, which are always a block of int8. Here the float work after a sum is a third of the time,
/// so the two scales are multiplied while the sum is still being made.
template <ShortSums Dot, int kRows, int kFetches, class Kind>
HWY_INLINE void add_sum(const Kind& kind, const SumRules& /*rules*/, const SumOperands& at, TileSums<kRows>& sums) {
  const auto header = [&](int row) -> const InputHeader& { return header_at(at.input + row * at.input_stride); };
  TileDots<kRows> dots;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) dots[r][0] = dots[r][1] = Dot::begin(header(r).start);
  SumOperands run = at;
  add_run<Dot, kFetches, Kind, kRows>(kind, run, dots);
  add_run<Dot, kFetches, Kind, kRows>(kind, run, dots);
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) {
    const Vector scale = hn::Mul(load(at.scales + std::ptrdiff_t{i % 2} * kLanes), splat(header(i / 2).scale));
    sums[i / 2][i % 2] = hn::MulAdd(Dot::end(dots[i / 2][i % 2]), scale, sums[i / 2][i % 2]);
  }
}

/// Adds one integer sum of one panel, for kRows rows.
template <LongSums Dot, int kRows, int kFetches, class Kind>
HWY_INLINE void add_sum(const Kind& kind, const SumRules& rules, const SumOperands& at, TileSums<kRows>& sums) {
  const auto header = [&](int row) -> const InputHeader& { return header_at(at.input + row * at.input_stride); };
  TileDots<kRows> dots;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) dots[r][0] = dots[r][1] = Dot::begin(header(r).start);

  SumOperands run = at;
  do {
    add_run<Dot, kFetches, Kind, kRows>(kind, run, dots);
  } while (run.input < at.input + rules.depth);

  TileSums<kRows> numbers;
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) numbers[i / 2][i % 2] = Dot::end(dots[i / 2][i % 2], header(i / 2).start);
  const std::array<Vector, 2> scales = {load(at.scales), load(at.scales + kLanes)};
  // A short scale's product with the base is exact, so a multiply-add can take the base off and still round once.
  std::array<Vector, 2> bases = {hn::Mul(scales[0], splat(-Dot::kBase)), hn::Mul(scales[1], splat(-Dot::kBase))};
  if (HWY_UNLIKELY(rules.has_long_scales)) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) numbers[i / 2][i % 2] = hn::Sub(numbers[i / 2][i % 2], splat(Dot::kBase));
    bases = {splat(0), splat(0)};
  }
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) {
    const Vector product = Dot::scaled(numbers[i / 2][i % 2], scales[i % 2], bases[i % 2]);
    sums[i / 2][i % 2] = hn::MulAdd(product, splat(header(i / 2).scale), sums[i / 2][i % 2]);
  }
  if (!rules.has_offsets) return;
  const float* offsets = at.scales + ChunkScales::kOffsets;
  const std::array<Vector, 2> minimums = {load(offsets), load(offsets + kLanes)};
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) {
    sums[i / 2][i % 2] = hn::NegMulAdd(minimums[i % 2], splat(header(i / 2).total), sums[i / 2][i % 2]);
  }
}

/// The micro-kernel: kRows rows of int8 input times up to kPanels panels of quantised weights, over one chunk of depth.
///
/// Each lane holds one output column, and a step adds the dot product of its four weight bytes and four broadcast input
/// bytes. One thread runs a tile. Memory bandwidth is the limit for the few rows of decode, and the integer multipliers
/// for many. As one of at least kTiles tiles, it prefetches its rows' share of the upcoming weights.
template <class Dot, class Kind, int kRows, int kPanels, int kTiles>
HWY_NOINLINE void multiply_quantised_tile(const QuantisedProduct& shared_product, int first_row) {
  const QuantisedProduct product = shared_product;
  const SumRules rules(*product.layout);
  const Kind kind(product.layout->bytes);
  const int panels = kPanels == 1 ? 1 : product.panels;
  const MatrixView output = product.sums.from_row(first_row);
  const auto place = [&](int panel, int i) {
    return output.row(i / 2) + std::ptrdiff_t{panel} * product.sums_spacing + std::ptrdiff_t{i % 2} * kLanes;
  };
  std::array<TileSums<kRows>, kPanels> sums;
  for (int panel = 0; panel < panels; ++panel) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) sums[panel][i / 2][i % 2] = product.add ? load(place(panel, i)) : splat(0);
  }

  // No format's scales take more than a bit for each weight.
  constexpr int kFetches = kLanes == 1 ? 0 : ceil_div<int>((Kind::kBits + 1) * sizeof(Words), kTiles * kCacheLineBytes);
  const int sum_runs = rules.depth / kRunDepth;
  const std::ptrdiff_t pace = ceil_div(product.run_bytes * kRows, product.rows);
  const char* upcoming = static_cast<const char*>(product.upcoming) +
                         product.depth / kRunDepth * product.run_bytes * first_row / product.rows;
  const std::byte* input = product.input + first_row * product.input_stride;
  const std::uint32_t* codes = product.codes;
  for (int k = 0; k < product.depth; k += rules.depth) {
    for (int panel = 0; panel < panels; ++panel) {
      const std::ptrdiff_t words = panel * product.panel_stride;
      const std::byte* own_input = input;
      // Otherwise the compiler loads the inputs once for all panels, and spills them.
      if constexpr (kPanels > 1) asm volatile("" : "+r"(own_input));
      add_sum<Dot, kRows, kFetches>(kind, rules,
                                    {own_input, product.input_stride, codes + words,
                                     rules.scales_at(product.scales[panel], k), upcoming + words * sizeof *codes, pace},
                                    sums[panel]);
    }
    input += rules.input_bytes();
    codes += sum_runs * Kind::kBits * kLanes;
    upcoming += sum_runs * pace;
  }

  for (int panel = 0; panel < panels; ++panel) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) store(sums[panel][i / 2][i % 2], place(panel, i));
  }
}

/// Only the commonest kinds get every height of tile, which is most of the time to compile.
template <class Kind>
constexpr int kStreamRows = std::is_same_v<Kind, Codes<4>> || Kind::kBits == 8 ? kQuantisedTileRows
                                                                               : std::min(kQuantisedTileRows, 3);

/// Covers the rows from `row` on with tiles that read all panels as they are stored.
template <class Dot, class Kind, int kRows = kStreamRows<Kind>>
void multiply_streams(const QuantisedProduct& product, int row) {
  for (; row + kRows <= product.rows; row += kRows) {
    multiply_quantised_tile<Dot, Kind, kRows, kTilePanels, 1>(product, row);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) multiply_streams<Dot, Kind, kRows - 1>(product, row);
  }
}

/// Covers `rows` rows, in whole tiles, of one panel, whose codes are unpacked once for all of them.
template <class Dot, class Kind>
void multiply_resident(QuantisedProduct product, int rows) {
  HWY_ALIGN_MAX std::array<std::uint32_t, std::size_t{kMostChunkDepth} / kRunDepth * kRunOperands * kLanes> spread;
  if constexpr (Kind::kBits < 8) {
    spread_codes<Kind>(product.layout->bytes, product.codes, product.depth / kRunDepth, spread.data());
    product.codes = spread.data();
  }
  for (int row = 0; row < rows; row += kQuantisedTileRows) {
    multiply_quantised_tile<Dot, Codes<8>, kQuantisedTileRows, 1, kResidentTiles>(product, row);
  }
}

/// Adds the products of the outlier remainders that lie in this chunk, which starts with `first_block`.
template <class Dot, class Kind>
void add_remainders(const QuantisedProduct& product, const QuantisedRows& rows, int first_block) {
  const SumRules rules(*product.layout);
  const Kind kind(product.layout->bytes);
  for (int row = 0; row < product.rows; ++row) {
    const Remainders& remainders = rows.remainders(row);
    for (int i = 0; i < remainders.count; ++i) {
      const int first = (remainders.blocks[i] - first_block) * kBlockDepth;
      if (first < 0 || first >= product.depth) continue;
      for (std::ptrdiff_t panel = 0; panel < product.panels; ++panel) {
        float* to = product.sums.row(row) + panel * product.sums_spacing;
        TileSums<1> sums{{{load(to), load(to + kLanes)}}};
        const std::byte* input = remainders.inputs[i].data();
        for (int k = first; k < first + kBlockDepth; k += rules.depth, input += rules.input_bytes()) {
          const std::uint32_t* codes =
              product.codes + panel * product.panel_stride + std::ptrdiff_t{k / kRunDepth} * Kind::kBits * kLanes;
          add_sum<Dot, 1, 0>(kind, rules, {input, 0, codes, rules.scales_at(product.scales[panel], k)}, sums);
        }
        store(sums[0][0], to);
        store(sums[0][1], to + kLanes);
      }
    }
  }
}

/// With many rows, as in prefill, whole tiles take one panel at a time while it stays in the L1 cache. Any other rows
/// stream all the panels side by side.
template <class Dot, class Kind>
void multiply_quantised(const QuantisedProduct& product, const QuantisedRows& rows, int first_block) {
  const int tiles = product.rows / kQuantisedTileRows;
  const int resident_rows = tiles >= kResidentTiles ? tiles * kQuantisedTileRows : 0;
  for (std::ptrdiff_t panel = 0; resident_rows > 0 && panel < product.panels; ++panel) {
    QuantisedProduct one = product;
    one.codes += panel * product.panel_stride;
    one.scales += panel;
    one.upcoming = static_cast<const std::uint32_t*>(product.upcoming) + panel * product.panel_stride;
    one.sums.data += panel * product.sums_spacing;
    multiply_resident<Dot, Kind>(one, resident_rows);
  }
  multiply_streams<Dot, Kind>(product, resident_rows);
  add_remainders<Dot, Kind>(product, rows, first_block);
}

using ChunkProduct = void (*)(const QuantisedProduct& product, const QuantisedRows& rows, int first_block);

/// Dots::Narrow serves bytes up to 15, and Dots::Wide any.
template <class Dots>
ChunkProduct chunk_product_for(const CodeLayout& layout) {
  using Narrow = typename Dots::Narrow;
  using Wide = typename Dots::Wide;
  if (layout.bytes.is_index) return multiply_quantised<Wide, TableCodes>;
  if (layout.has_short_sums) return multiply_quantised<typename Dots::Short, Codes<8>>;
  switch (layout.bits) {
    case 2: return multiply_quantised<Narrow, Codes<2>>;
    case 3: return multiply_quantised<Narrow, Codes<3>>;
    case 4: return multiply_quantised<Narrow, Codes<4>>;
    case 5: return multiply_quantised<Wide, Codes<5>>;
    case 6: return multiply_quantised<Wide, Codes<6>>;
    default: return multiply_quantised<Wide, Codes<8>>;
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
