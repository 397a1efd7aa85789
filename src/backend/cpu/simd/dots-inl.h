// Ways to add, in each lane, the products of four unsigned weights and four signed inputs. All are exact.
//
// Highway 1.0 has no such operation, and its only target with VNNI also asks for extensions that Zen 4 and Cascade Lake
// lack. So VNNI is one line of assembly inside the AVX2 and AVX-512 targets.

namespace unspool::cpu::HWY_NAMESPACE {

using Words = hn::Vec<BitsTag>;

HWY_INLINE Words splat_word(std::uint32_t word) { return hn::Set(BitsTag(), word); }
HWY_INLINE Words load_words(const std::uint32_t* from) { return hn::LoadU(BitsTag(), from); }

/// Adding an integer below 2^22 to this float gives the same result as adding it to the float's bits. That converts
/// between integers and floats with one addition.
constexpr float kIntegerBase = 0x1.8p23F;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

#if HWY_TARGET == HWY_AVX3
HWY_INLINE Words add_byte_pairs(Words weights, Words inputs) { return {_mm512_maddubs_epi16(weights.raw, inputs.raw)}; }
HWY_INLINE Words add_halves(Words halves) { return {_mm512_madd_epi16(halves.raw, _mm512_set1_epi16(1))}; }
#else
HWY_INLINE Words add_byte_pairs(Words weights, Words inputs) { return {_mm256_maddubs_epi16(weights.raw, inputs.raw)}; }
HWY_INLINE Words add_halves(Words halves) { return {_mm256_madd_epi16(halves.raw, _mm256_set1_epi16(1))}; }
#endif

struct VectorDot {
  /// Sums start from the bits of this, and so need no conversion. end() gives a sum plus the base.
  static constexpr float kBase = kIntegerBase;

  static HWY_INLINE Words inputs(const std::int8_t* codes) {
    float word = 0;
    std::memcpy(&word, codes, sizeof word);
    return hn::BitCast(BitsTag(), splat(word));
  }
  static HWY_INLINE Vector scaled(Vector sum, Vector scale, Vector base) { return hn::MulAdd(sum, scale, base); }
};

struct VnniDot : VectorDot {
  static HWY_INLINE Words begin(std::uint32_t start) { return splat_word(start); }
  static HWY_INLINE Words add(Words sum, Words weights, Words inputs) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(inputs.raw));
#endif
    return sum;
  }
  static HWY_INLINE Vector end(Words sum, std::uint32_t /*start*/) { return hn::BitCast(Tag(), sum); }
};

struct VnniDots {
  using Narrow = VnniDot;
  using Wide = VnniDot;
  using Short = VnniDot;
  static constexpr bool kAddsPairs = false;
};

/// For processors without VNNI. It adds neighbouring products in 16 bits. 16 * 15 * 127 fits there too, so for narrow
/// weights a whole block stays in 16 bits.
template <bool kNarrow>
struct PlainDot : VectorDot {
  static HWY_INLINE Words begin(std::uint32_t start) { return splat_word(kNarrow ? 0 : start); }
  static HWY_INLINE Words add(Words sum, Words weights, Words inputs) {
    const hn::Repartition<std::uint16_t, BitsTag> halves;
    const Words pairs = add_byte_pairs(weights, inputs);
    sum = kNarrow ? hn::BitCast(BitsTag(), hn::Add(hn::BitCast(halves, sum), hn::BitCast(halves, pairs)))
                  : hn::Add(sum, add_halves(pairs));
    // Otherwise the compiler puts the additions off, and spills the products.
    asm("" : "+v"(sum.raw));
    return sum;
  }
  static HWY_INLINE Vector end(Words sum, std::uint32_t start) {
    return hn::BitCast(Tag(), kNarrow ? hn::Add(add_halves(sum), splat_word(start)) : sum);
  }
};

/// For CodeLayout::has_short_sums. A whole block stays in 16 bits, which may wrap around on the way: each half of a
/// lane starts from what cancels the weights' bias, and the inputs are so small that the final sum fits.
struct ShortDot : PlainDot<true> {
  static constexpr bool kIsShort = true;

  static HWY_INLINE Words begin(std::uint32_t start) { return splat_word(start); }
  static HWY_INLINE Vector end(Words sum) {
    return hn::ConvertTo(Tag(), hn::BitCast(hn::RebindToSigned<Tag>(), add_halves(sum)));
  }
};

struct PlainDots {
  using Narrow = PlainDot<true>;
  using Wide = PlainDot<false>;
  using Short = ShortDot;
  /// Two products must then not saturate 16 bits.
  static constexpr bool kAddsPairs = true;
};

#else

struct PlainDot {
  static constexpr float kBase = 0;

  static HWY_INLINE const std::int8_t* inputs(const std::int8_t* codes) { return codes; }
  static HWY_INLINE Words begin(std::uint32_t start) { return splat_word(start); }
  static HWY_INLINE Words add(Words sum, Words weights, const std::int8_t* inputs) {
#pragma GCC unroll 4
    for (int i = 0; i < kStepDepth; ++i, weights = hn::ShiftRight<8>(weights)) {
      sum = hn::Add(sum, hn::Mul(hn::And(weights, splat_word(0xff)), splat_word(inputs[i])));
    }
    return sum;
  }
  static HWY_INLINE Vector end(Words sum, std::uint32_t /*start*/) {
    return hn::ConvertTo(Tag(), hn::BitCast(hn::RebindToSigned<Tag>(), sum));
  }
  static HWY_INLINE Vector scaled(Vector sum, Vector scale, Vector /*base*/) { return hn::Mul(sum, scale); }
};

struct PlainDots {
  using Narrow = PlainDot;
  using Wide = PlainDot;
  using Short = PlainDot;
  static constexpr bool kAddsPairs = false;
};

#endif

}  // namespace unspool::cpu::HWY_NAMESPACE
