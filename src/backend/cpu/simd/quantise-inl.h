// Quantises the operands of an integer product.

namespace unspool::cpu::HWY_NAMESPACE {

/// The shared quantiser, inlined so that the compiler gives it this tier's vectors.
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

/// Each block of each row of inputs has its own scale, so an outlier or a NaN reaches no other.
template <class Dot, int kBits>
HWY_INLINE void quantise_block(const float* inputs, InputBlock& block) {
  constexpr int kVectors = kBlockDepth / kLanes;
  constexpr float kLargestCode = 127;
  // Magnitudes are compared as integers, among which NaN is the largest. The first keeps the reciprocal finite.
  const hn::RebindToSigned<Tag> integers;
  auto tops = hn::BitCast(integers, splat(0x1p-100F));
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
  block.start = Dot::kZero - (hn::GetLane(hn::SumOfLanes(BitsTag(), total)) << (kBits - 1));
}

template <class Dot, int kBits>
void quantise_for(std::span<const float> row, const QuantisedRows& to) {
  std::array<float, kBlockDepth> last{};
  const std::size_t whole = row.size() / kBlockDepth * kBlockDepth;
  std::ranges::copy(row.subspan(whole), last.begin());
  std::size_t k = 0;
  for (int first = 0; first < to.blocks(); first += to.chunk_blocks()) {
    for (InputBlock& block : std::span(to.chunk(first, 0), std::min(to.chunk_blocks(), to.blocks() - first))) {
      quantise_block<Dot, kBits>(k < whole ? &row[k] : last.data(), block);
      k += kBlockDepth;
    }
  }
}

template <template <int> class Dot>
void quantise(std::span<const float> row, int weight_bits, const QuantisedRows& to) {
  if (weight_bits == 4) return quantise_for<Dot<4>, 4>(row, to);
  if (weight_bits == 6) return quantise_for<Dot<6>, 6>(row, to);
  quantise_for<Dot<8>, 8>(row, to);
}

}  // namespace unspool::cpu::HWY_NAMESPACE
