// Quantises the operands of an integer product: the weights once at load, and the inputs before each product.

namespace unspool::cpu::HWY_NAMESPACE {

/// Quantises one group of a weight's row and returns its scale. This is the quantiser that all back ends share, inlined
/// so that the compiler vectorises it for this tier, with a candidate scale in each lane. The arithmetic of that search
/// is the limit. Threads take different panels of the weight.
template <int kBits>
HWY_FLATTEN float quantise_weights_to(const float* HWY_RESTRICT values, const float* importance,
                                      std::uint8_t* HWY_RESTRICT codes) {
  const float scale = choose_scale(values, kBits, importance);
  for (int k = 0; k < group_size(kBits); ++k) codes[k] = code_of(values[k], scale, kBits) + (1 << (kBits - 1));
  return scale;
}

float quantise_weights(const float* values, int bits, const float* importance, std::uint8_t* codes) {
  if (bits == 4) return quantise_weights_to<4>(values, importance, codes);
  if (bits == 6) return quantise_weights_to<6>(values, importance, codes);
  return quantise_weights_to<8>(values, importance, codes);
}

/// A block is scaled as if its largest input were at least this, which keeps the reciprocal finite.
constexpr float kLeastTop = 0x1p-100F;

/// Quantises a block of 32 inputs to int8. Each block of each row has its own scale, so an outlier or a NaN reaches no
/// other.
template <class Dot, int kBits>
HWY_INLINE void quantise_block(const float* inputs, InputBlock& block) {
  constexpr int kVectors = kBlockDepth / kLanes;
  constexpr float kLargestCode = 127;
  // Magnitudes are compared as integers, among which NaN is the largest.
  const hn::RebindToSigned<Tag> integers;
  auto tops = hn::BitCast(integers, splat(kLeastTop));
#pragma GCC unroll 4
  for (int i = 0; i < kBlockDepth; i += kLanes) {
    const Vector x = load(inputs + i);
    tops = hn::Max(tops, hn::BitCast(integers, hn::Abs(x)));
    if constexpr (Dot::kLimitsPairs) {
      tops = hn::Max(tops, hn::BitCast(integers, hn::Abs(hn::Add(x, hn::Reverse2(Tag(), x)))));
    }
  }
  const auto top = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, tops)));
  const Vector reciprocal = splat(kLargestCode / top);

  const hn::Rebind<std::uint8_t, Tag> bytes;
  Words total = splat_word(0 - kVectors * std::bit_cast<std::uint32_t>(kIntegerBase));
#pragma GCC unroll 4
  for (int i = 0; i < kBlockDepth; i += kLanes) {
    const Words codes = hn::BitCast(BitsTag(), hn::MulAdd(load(inputs + i), reciprocal, splat(kIntegerBase)));
    total = hn::Add(total, codes);
    hn::StoreU(hn::TruncateTo(bytes, codes), bytes, reinterpret_cast<std::uint8_t*>(&block.codes[i]));
  }
  block.scale = std::isfinite(top) ? top * (1 / kLargestCode) : std::numeric_limits<float>::quiet_NaN();
  // A lane's sum fits 16 bits unless an input is not finite. AVX-512 adds lanes as ints, which must not overflow.
  const auto sums = hn::ShiftRight<16>(hn::ShiftLeft<16>(hn::BitCast(integers, total)));
  block.start = Dot::kZero - (static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(integers, sums))) << (kBits - 1));
}

/// Calls visit(index, block) for the first row.
template <class Visit>
HWY_INLINE void for_each_block(const QuantisedRows rows, const Visit& visit) {
  for (int first = 0; first < rows.blocks(); first += rows.chunk_blocks()) {
    InputBlock* chunk = rows.chunk(first, 0);
    for (int i = 0; i < std::min(rows.chunk_blocks(), rows.blocks() - first); ++i) visit(first + i, chunk[i]);
  }
}

/// Lists the first row's outlier blocks, whose scale is far above the geometric mean. Where there are more than
/// Remainders::kMost, it keeps those with the largest scales.
void find_outliers(const QuantisedRows& rows) {
  constexpr float kOutlier = 4;
  // A float's bits are nearly its logarithm. Blocks of zeros do not count.
  std::uint64_t logarithms = 0;
  std::uint64_t counted = 0;
  for_each_block(rows, [&](int /*index*/, const InputBlock& block) {
    const bool counts = block.scale > kLeastTop;
    logarithms += counts ? std::bit_cast<std::uint32_t>(block.scale) : 0;
    counted += counts ? 1 : 0;
  });
  Remainders& found = rows.remainders(0);
  found.count = 0;
  if (counted == 0) return;
  const float limit = kOutlier * std::bit_cast<float>(static_cast<std::uint32_t>(logarithms / counted));
  const auto scale_of = [&](int index) { return rows.block(index, 0).scale; };
  for_each_block(rows, [&](int index, const InputBlock& block) {
    if (!(block.scale > limit)) return;
    if (found.count < Remainders::kMost) {
      found.blocks[found.count++] = index;
    } else if (int& finest = *std::ranges::min_element(found.blocks, {}, scale_of); block.scale > scale_of(finest)) {
      finest = index;
    }
  });
}

/// Quantises one row of inputs to int8, block by block, and then quantises again what rounding lost in its outlier
/// blocks (see Remainders).
///
/// One thread takes a row, and vectors run along a block's 32 values. Every block needs two reductions across lanes and
/// a division, whose latency is the limit.
template <class Dot, int kBits>
void quantise_for(std::span<const float> row, const QuantisedRows& to) {
  std::array<float, kBlockDepth> last{};
  const std::size_t whole = row.size() / kBlockDepth;
  std::ranges::copy(row.subspan(whole * kBlockDepth), last.begin());
  const auto inputs_of = [&](std::size_t index) { return index < whole ? &row[index * kBlockDepth] : last.data(); };
  for_each_block(to,
                 [&](int index, InputBlock& block) HWY_ATTR { quantise_block<Dot, kBits>(inputs_of(index), block); });

  find_outliers(to);
  Remainders& remainders = to.remainders(0);
  for (int i = 0; i < remainders.count; ++i) {
    const InputBlock& coarse = to.block(remainders.blocks[i], 0);
    const float* inputs = inputs_of(remainders.blocks[i]);
    std::array<float, kBlockDepth> rest{};
    for (int k = 0; k < kBlockDepth; ++k) rest[k] = inputs[k] - static_cast<float>(coarse.codes[k]) * coarse.scale;
    quantise_block<Dot, kBits>(rest.data(), remainders.inputs[i]);
  }
}

template <template <int> class Dot>
void quantise(std::span<const float> row, int weight_bits, const QuantisedRows& to) {
  if (weight_bits == 4) return quantise_for<Dot<4>, 4>(row, to);
  if (weight_bits == 6) return quantise_for<Dot<6>, 6>(row, to);
  quantise_for<Dot<8>, 8>(row, to);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
