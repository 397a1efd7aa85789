// The integer GEMM and GEMV, of int8 inputs and quantised weights.
//
// The depth (K) is cut into blocks of 32, whose products are added exactly, in integers. Then sum += (integer *
// weight's scale) * input's scale, block after block in one lane, so neither the shape of a tile nor the length of a
// chunk changes a bit.

namespace unspool::cpu::HWY_NAMESPACE {

constexpr int kQuantisedTileRows = kLanes == 1 ? 2 : kRegisters == 32 ? kTileRows : 4;
/// From this many tiles of rows on, the multipliers limit the speed, and each panel in turn stays in the L1 cache.
constexpr int kResidentTiles = 3;

/// One chunk of the depth, for some panels.
struct QuantisedProduct {
  const InputBlock* input;
  std::ptrdiff_t input_stride;
  int rows;
  int blocks;
  const std::uint32_t* weights;
  /// From one panel to the next, in words.
  std::ptrdiff_t panel_stride;
  int panels;
  /// As in Product.
  MatrixView sums;
  int sums_spacing;
  bool add;
  const void* upcoming;
};

/// Unpacks a step's weight codes from a CodeLayout into bytes: one vector for each half of the panel.
template <int kBits, int kGroupBlocks = CodeLayout{kBits}.group_blocks>
struct Codes {
  static constexpr CodeLayout kLayout{kBits, kGroupBlocks};
  static constexpr int kBlockBytes = kLayout.group_vectors() * static_cast<int>(sizeof(Words)) / kGroupBlocks;

  static HWY_INLINE std::array<Words, 2> operands(const std::uint32_t* block, std::ptrdiff_t step) {
    const auto at = [&](std::ptrdiff_t vector) HWY_ATTR { return load_words(block + vector * kLanes); };
    const auto masked = [](Words words, std::uint32_t mask)
                            HWY_ATTR { return hn::And(words, splat_word(mask * 0x01010101)); };
    if constexpr (kBits == 8) return {at(2 * step), at(2 * step + 1)};
    if constexpr (kBits == 4) return {masked(at(step), 0x0f), masked(hn::ShiftRight<4>(at(step)), 0x0f)};
    const std::ptrdiff_t trio = step / 2 * 3;
    if (step % 2 == 0) return {masked(at(trio), 0x3f), masked(at(trio + 1), 0x3f)};
    const Words low = hn::Or(masked(hn::ShiftRight<6>(at(trio)), 0x03), masked(hn::ShiftRight<4>(at(trio + 1)), 0x0c));
    return {masked(at(trio + 2), 0x3f), hn::Or(low, masked(hn::ShiftRight<2>(at(trio + 2)), 0x30))};
  }
};

/// Codes of 4 bits, with a byte for each.
using SpreadCodes = Codes<8, 1>;

template <int kRows>
using TileSums = std::array<std::array<Vector, 2>, kRows>;

/// Adds one block of one panel, and prefetches kFetches CPU cache lines on the way.
template <class Dot, class Format, int kRows, int kFetches>
HWY_INLINE void add_block(const InputBlock* input, std::ptrdiff_t input_stride, const std::uint32_t* panel, int block,
                          const char* upcoming, TileSums<kRows>& sums) {
  std::array<std::array<Words, 2>, kRows> dots;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) dots[r][0] = dots[r][1] = Dot::begin(input[r * input_stride].start);

  const std::uint32_t* codes = panel + Format::kLayout.codes_at(block) * kLanes;
  // Unrolling multiplies the code that a sanitizer instruments, and with it the time to compile.
#if (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) && !defined(__SANITIZE_ADDRESS__)
#pragma GCC unroll 8
#endif
  for (std::ptrdiff_t step = 0; step < kBlockSteps; ++step) {
#pragma GCC unroll 4
    for (std::ptrdiff_t lines = 0; lines < kFetches; lines += kBlockSteps) {
      const std::size_t line = step * kFetches / kBlockSteps + lines / kBlockSteps;
      if (line < static_cast<std::size_t>((step + 1) * kFetches / kBlockSteps)) {
        __builtin_prefetch(upcoming + line * kCacheLineBytes, 0, 2);
      }
    }
    const std::array<Words, 2> weights = Format::operands(codes, step);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const auto x = Dot::inputs(&input[r * input_stride].codes[step * kStepDepth]);
      dots[r][0] = Dot::add(dots[r][0], weights[0], x);
      dots[r][1] = Dot::add(dots[r][1], weights[1], x);
    }
  }

  std::array<Vector, 2> scales;
  BF16Panel::widen(reinterpret_cast<const std::uint16_t*>(panel + Format::kLayout.scales_at(block) * kLanes), scales[0],
                   scales[1]);
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) {
    const InputBlock& x = input[i / 2 * input_stride];
    const Vector product = Dot::scaled(Dot::end(dots[i / 2][i % 2], x.start), scales[i % 2]);
    sums[i / 2][i % 2] = hn::MulAdd(product, splat(x.scale), sums[i / 2][i % 2]);
  }
}

/// The micro-kernel: kRows rows of int8 input times up to kPanels panels of quantised weights, over one chunk of depth.
///
/// Each lane holds one output column, and a step adds the dot product of its four weight bytes and four broadcast input
/// bytes. One thread runs a tile. Memory bandwidth is the limit for the few rows of decode, and the integer multipliers
/// for many. As one of at least kTiles tiles, it prefetches its rows' share of the upcoming weights, which are in the
/// format Stored.
template <class Dot, class Format, class Stored, int kRows, int kPanels, int kTiles>
HWY_NOINLINE void multiply_quantised_tile(const QuantisedProduct& shared_product, int first_row) {
  const QuantisedProduct product = shared_product;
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

  constexpr int kFetches = kLanes == 1 ? 0 : ceil_div<int>(Stored::kBlockBytes, kTiles * kCacheLineBytes);
  const char* upcoming =
      static_cast<const char*>(product.upcoming) + product.blocks * Stored::kBlockBytes * first_row / product.rows;
  const std::ptrdiff_t pace = ceil_div(Stored::kBlockBytes * kRows, product.rows);
  const InputBlock* input = product.input + first_row * product.input_stride;
  for (int block = 0; block < product.blocks; ++block, upcoming += pace) {
    for (int panel = 0; panel < panels; ++panel) {
      const std::ptrdiff_t words = panel * product.panel_stride;
      const InputBlock* own_input = input + block;
      // Otherwise the compiler loads all of a block's inputs once for all panels, and spills them.
      if constexpr (kPanels > 1) asm volatile("" : "+r"(own_input));
      add_block<Dot, Format, kRows, kFetches>(own_input, product.input_stride, product.weights + words, block,
                                              upcoming + words * sizeof(std::uint32_t), sums[panel]);
    }
  }

  for (int panel = 0; panel < panels; ++panel) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) store(sums[panel][i / 2][i % 2], place(panel, i));
  }
}

/// Covers the rows from `row` on with tiles that read all panels as they are stored.
template <class Dot, class Stored, int kRows = kQuantisedTileRows>
void multiply_streams(const QuantisedProduct& product, int row) {
  for (; row + kRows <= product.rows; row += kRows) {
    multiply_quantised_tile<Dot, Stored, Stored, kRows, kTilePanels, 1>(product, row);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) multiply_streams<Dot, Stored, kRows - 1>(product, row);
  }
}

/// Unpacks one panel's chunk of 4-bit codes to a byte each, in the layout of SpreadCodes.
HWY_INLINE void spread_codes(const std::uint32_t* panel, int blocks, std::uint32_t* to) {
  const auto put = [&](Words words) HWY_ATTR { hn::StoreU(words, BitsTag(), std::exchange(to, to + kLanes)); };
  for (int block = 0; block < blocks; ++block) {
    put(load_words(panel + Codes<4>::kLayout.scales_at(block) * kLanes));
    for (int step = 0; step < kBlockSteps; ++step) {
      const std::array<Words, 2> operands =
          Codes<4>::operands(panel + Codes<4>::kLayout.codes_at(block) * kLanes, step);
      put(operands[0]);
      put(operands[1]);
    }
  }
}

/// Covers `rows` rows, in whole tiles, of one panel. Codes of 4 bits are unpacked once for all of them.
template <class Dot, int kBits>
void multiply_resident(QuantisedProduct product, int rows) {
  using Format = std::conditional_t<kBits == 4, SpreadCodes, Codes<kBits>>;
  HWY_ALIGN_MAX std::array<std::uint32_t, SpreadCodes::kLayout.scales_at(QuantisedRows::kMostChunkBlocks) * kLanes>
      spread;
  if constexpr (kBits == 4) {
    spread_codes(product.weights, product.blocks, spread.data());
    product.weights = spread.data();
  }
  for (int row = 0; row < rows; row += kQuantisedTileRows) {
    multiply_quantised_tile<Dot, Format, Codes<kBits>, kQuantisedTileRows, 1, kResidentTiles>(product, row);
  }
}

/// With many rows, as in prefill, whole tiles take one panel at a time while it stays in the L1 cache. Any other rows
/// stream all the panels side by side.
template <class Dot, int kBits>
void multiply_quantised(const QuantisedProduct& product) {
  const int tiles = product.rows / kQuantisedTileRows;
  const int resident_rows = tiles >= kResidentTiles ? tiles * kQuantisedTileRows : 0;
  for (std::ptrdiff_t panel = 0; resident_rows > 0 && panel < product.panels; ++panel) {
    QuantisedProduct one = product;
    one.weights += panel * product.panel_stride;
    one.upcoming = static_cast<const std::uint32_t*>(product.upcoming) + panel * product.panel_stride;
    one.sums.data += panel * product.sums_spacing;
    multiply_resident<Dot, kBits>(one, resident_rows);
  }
  multiply_streams<Dot, Codes<kBits>>(product, resident_rows);
}

/// Adds the products of one row's outlier remainders with one panel. `panel` is the panel's start, not a chunk's.
template <class Dot, int kBits>
HWY_INLINE void add_remainders(const Remainders& remainders, const std::uint32_t* panel, float* row) {
  TileSums<1> sums{{{load(row), load(row + kLanes)}}};
  for (int i = 0; i < remainders.count; ++i) {
    add_block<Dot, Codes<kBits>, 1, 0>(&remainders.inputs[i], 0, panel, remainders.blocks[i], nullptr, sums);
  }
  store(sums[0][0], row);
  store(sums[0][1], row + kLanes);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
