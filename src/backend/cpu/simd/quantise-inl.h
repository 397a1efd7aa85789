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

/// How inputs are quantised for a weight's layout, on this tier.
struct InputRules {
  int sum_depth;
  /// That of the weights' bytes.
  int bias;
  /// The bits from which an integer sum starts.
  std::uint32_t zero;
  /// 255 * 128 fits 16 bits, so inputs are scaled until no two neighbours add up to more than 128.
  bool limits_pairs;
  /// As ShortDot needs.
  bool limits_sums;

  /// Where the code of a block's input lies.
  std::ptrdiff_t code_at(int k) const {
    return k + (k < sum_depth ? 1 : 2) * static_cast<std::ptrdiff_t>(sizeof(InputHeader));
  }
};

/// The lanes whose inputs go to the low half of a ShortDot's sums.
HWY_INLINE auto low_half_lanes() { return hn::Eq(hn::And(hn::Iota(BitsTag(), 0), splat_word(2)), splat_word(0)); }

/// The input that may get the code 127, if the 16 codes of either half are to add up to at most 255 in size. Rounding
/// may add 8 to that.
HWY_INLINE Vector top_for_short_sums(const float* inputs) {
  Vector sizes = splat(0);
#pragma GCC unroll 4
  for (int i = 0; i < kBlockDepth; i += kLanes) sizes = hn::Add(sizes, hn::Abs(load(inputs + i)));
  const auto is_low = hn::RebindMask(Tag(), low_half_lanes());
  const Vector low = hn::SumOfLanes(Tag(), hn::IfThenElseZero(is_low, sizes));
  const Vector high = hn::SumOfLanes(Tag(), hn::IfThenZeroElse(is_low, sizes));
  return hn::Mul(hn::Max(low, high), splat(127.F / 247));
}

/// The magnitude that gets the largest code in a block of 32 inputs.
HWY_INLINE float top_of_block(const float* inputs, const InputRules& rules) {
  // Magnitudes are compared as integers, among which NaN is the largest.
  const hn::RebindToSigned<Tag> integers;
  auto tops = hn::BitCast(integers, splat(kLeastTop));
#pragma GCC unroll 4
  for (int i = 0; i < kBlockDepth; i += kLanes) {
    const Vector x = load(inputs + i);
    tops = hn::Max(tops, hn::BitCast(integers, hn::Abs(x)));
#if HWY_TARGET != HWY_SCALAR
    if (rules.limits_pairs) tops = hn::Max(tops, hn::BitCast(integers, hn::Abs(hn::Add(x, hn::Reverse2(Tag(), x)))));
#endif
  }
  if (rules.limits_sums) tops = hn::Max(tops, hn::BitCast(integers, top_for_short_sums(inputs)));
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, tops)));
}

/// Quantises a block of 32 inputs to int8. Each block of each row has its own scale, so an outlier or a NaN reaches no
/// other.
HWY_INLINE void quantise_block(const float* inputs, float top, const InputRules& rules, std::byte* block) {
  constexpr float kLargestCode = 127;
  const hn::RebindToSigned<Tag> integers;
  const Vector reciprocal = splat(kLargestCode / top);

  // The totals of the two runs, or of a short sum's two halves, share each lane, 16 bits apart, so that one sum across
  // the lanes gives both.
  const hn::Rebind<std::uint8_t, Tag> bytes;
  auto totals = hn::Zero(integers);
#pragma GCC unroll 4
  for (int i = 0; i < kBlockDepth; i += kLanes) {
    const Words codes = hn::BitCast(BitsTag(), hn::MulAdd(load(inputs + i), reciprocal, splat(kIntegerBase)));
    const auto highest = hn::BitCast(integers, hn::ShiftLeft<24>(codes));
    const auto as_first = hn::ShiftRight<24>(highest);
    const auto as_second = hn::ShiftRight<8>(highest);
    totals = hn::Add(totals, rules.limits_sums
                                 ? hn::IfThenElse(hn::RebindMask(integers, low_half_lanes()), as_first, as_second)
                             : i < kRunDepth ? as_first
                                             : as_second);
    hn::StoreU(hn::TruncateTo(bytes, codes), bytes, reinterpret_cast<std::uint8_t*>(block + rules.code_at(i)));
  }
  const int both = hn::GetLane(hn::SumOfLanes(integers, totals));
  const int first = static_cast<std::int16_t>(both);
  const int second = (both - first) >> 16;

  const float scale = std::isfinite(top) ? top * (1 / kLargestCode) : std::numeric_limits<float>::quiet_NaN();
  const auto header = [&](int total) {
    return InputHeader{rules.zero - static_cast<std::uint32_t>(total * rules.bias), scale,
                       static_cast<float>(total) * scale};
  };
  header_at(block) = header(rules.sum_depth == kRunDepth ? first : first + second);
  if (rules.limits_sums) {
    header_at(block).start =
        static_cast<std::uint16_t>(-first * rules.bias) | static_cast<std::uint32_t>(-second * rules.bias) << 16;
  }
  if (rules.sum_depth == kRunDepth) header_at(block + sizeof(InputHeader) + kRunDepth) = header(second);
}

/// Calls visit(index, block) for the first row.
template <class Visit>
HWY_INLINE void for_each_block(const QuantisedRows rows, const Visit& visit) {
  for (int first = 0; first < rows.blocks(); first += rows.chunk_blocks()) {
    std::byte* chunk = rows.chunk(first, 0);
    for (int i = 0; i < std::min(rows.chunk_blocks(), rows.blocks() - first); ++i) {
      visit(first + i, chunk + i * rows.block_bytes());
    }
  }
}

/// Lists the first row's outlier blocks, whose scale is far above the geometric mean. Where there are more than
/// Remainders::kMost, it keeps those with the largest scales.
void find_outliers(const QuantisedRows& rows) {
  constexpr float kOutlier = 4;
  // A float's bits are nearly its logarithm. Blocks of zeros do not count.
  std::uint64_t logarithms = 0;
  std::uint64_t counted = 0;
  for_each_block(rows, [&](int /*index*/, const std::byte* block) {
    const float scale = header_at(block).scale;
    const bool counts = scale > kLeastTop;
    logarithms += counts ? std::bit_cast<std::uint32_t>(scale) : 0;
    counted += counts ? 1 : 0;
  });
  Remainders& found = rows.remainders(0);
  found.count = 0;
  if (counted == 0) return;
  const float limit = kOutlier * std::bit_cast<float>(static_cast<std::uint32_t>(logarithms / counted));
  const auto scale_of = [&](int index) { return header_at(rows.block(index, 0)).scale; };
  for_each_block(rows, [&](int index, const std::byte* block) {
    const float scale = header_at(block).scale;
    if (!(scale > limit)) return;
    if (found.count < Remainders::kMost) {
      found.blocks[found.count++] = index;
    } else if (int& finest = *std::ranges::min_element(found.blocks, {}, scale_of); scale > scale_of(finest)) {
      finest = index;
    }
  });
}

/// Quantises one row of inputs to int8, block by block, and then quantises again what rounding lost in its outlier
/// blocks (see Remainders).
///
/// One thread takes a row, and vectors run along a block's 32 values. Every block needs two reductions across lanes and
/// a division. Their latency is the limit, so the tops are found in a loop of their own, in which more blocks overlap.
void quantise_by(const InputRules rules, std::span<const float> row, const QuantisedRows& to) {
  std::array<float, kBlockDepth> last{};
  const std::size_t whole = row.size() / kBlockDepth;
  std::ranges::copy(row.subspan(whole * kBlockDepth), last.begin());
  const auto inputs_of = [&](std::size_t index) { return index < whole ? &row[index * kBlockDepth] : last.data(); };
  for_each_block(to, [&](int index, std::byte* block)
                         HWY_ATTR { header_at(block).scale = top_of_block(inputs_of(index), rules); });
  for_each_block(to, [&](int index, std::byte* block)
                         HWY_ATTR { quantise_block(inputs_of(index), header_at(block).scale, rules, block); });

  find_outliers(to);
  Remainders& remainders = to.remainders(0);
  for (int i = 0; i < remainders.count; ++i) {
    const std::byte* coarse = to.block(remainders.blocks[i], 0);
    const float scale = header_at(coarse).scale;
    const float* inputs = inputs_of(remainders.blocks[i]);
    std::array<float, kBlockDepth> rest{};
    for (int first = 0; first < kBlockDepth; first += kRunDepth) {
      const auto* codes = reinterpret_cast<const std::int8_t*>(coarse + rules.code_at(first));
      for (int k = 0; k < kRunDepth; ++k) rest[first + k] = inputs[first + k] - static_cast<float>(codes[k]) * scale;
    }
    quantise_block(rest.data(), top_of_block(rest.data(), rules), rules, remainders.inputs[i].data());
  }
}

template <class Dots>
void quantise(std::span<const float> row, const CodeLayout& layout, const QuantisedRows& to) {
  constexpr int kLargestFreeByte = 127;
  quantise_by({.sum_depth = layout.sum_depth,
               .bias = layout.bytes.bias,
               .zero = std::bit_cast<std::uint32_t>(Dots::Wide::kBase),
               .limits_pairs = Dots::kAddsPairs && layout.bytes.largest > kLargestFreeByte,
               .limits_sums = Dots::kAddsPairs && layout.has_short_sums},
              row, to);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
