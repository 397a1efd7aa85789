// Unpacks each kind of code, from the runs of a CodeLayout to the bytes of an integer product.

namespace unspool::cpu::HWY_NAMESPACE {

/// Codes that are their own bytes.
template <int kCodeBits>
struct Codes {
  static constexpr int kBits = kCodeBits;

  explicit Codes(const CodeBytes& /*bytes*/) {}

  template <int kOperand>
  static HWY_INLINE Words operand(const std::uint32_t* run) {
    constexpr std::array<CodePiece, 3> kPieces = pieces_of(kBits, kOperand);
    Words bytes = piece<kPieces[0]>(run);
    if constexpr (kPieces[1].bits > 0) bytes = hn::Or(bytes, piece<kPieces[1]>(run));
    if constexpr (kPieces[2].bits > 0) bytes = hn::Or(bytes, piece<kPieces[2]>(run));
    return bytes;
  }

 private:
  template <CodePiece kPiece>
  static HWY_INLINE Words piece(const std::uint32_t* run) {
    const Words stored = load_words(run + std::ptrdiff_t{kPiece.vector} * kLanes);
    if constexpr (kPiece.bits == 8) return stored;
    return hn::And(hn::ShiftRight<kPiece.stored_at - kPiece.code_at>(stored),
                   splat_word((((1U << kPiece.bits) - 1) << kPiece.code_at) * 0x01010101));
  }
};

/// Codes that index CodeBytes::table.
class TableCodes {
 public:
  static constexpr int kBits = 4;

#if HWY_TARGET == HWY_SCALAR
  explicit TableCodes(const CodeBytes& bytes) : table_(bytes.table.data()) {}

  template <int kOperand>
  HWY_INLINE Words operand(const std::uint32_t* run) const {
    const std::uint32_t indices = hn::GetLane(Codes<kBits>::operand<kOperand>(run));
    const auto byte = [&](int at) { return std::uint32_t{table_[indices >> at & 0xf]} << at; };
    return splat_word(byte(0) | byte(8) | byte(16) | byte(24));
  }

 private:
  const std::uint8_t* table_;
#else
  explicit TableCodes(const CodeBytes& bytes) : table_(hn::LoadDup128(ByteTag(), bytes.table.data())) {}

  template <int kOperand>
  HWY_INLINE Words operand(const std::uint32_t* run) const {
    const auto indices = hn::BitCast(ByteTag(), Codes<kBits>::operand<kOperand>(run));
    return hn::BitCast(BitsTag(), hn::TableLookupBytes(table_, indices));
  }

 private:
  using ByteTag = hn::Repartition<std::uint8_t, Tag>;

  hn::Vec<ByteTag> table_;
#endif
};

/// Unpacks `runs` runs to a byte for each code, as Codes<8> reads them.
template <class Kind>
HWY_NOINLINE void spread_codes(const CodeBytes& bytes, const std::uint32_t* HWY_RESTRICT from, int runs,
                               std::uint32_t* HWY_RESTRICT to) {
  const Kind kind(bytes);
  for (int run = 0; run < runs; ++run, from += Kind::kBits * kLanes, to += kRunOperands * kLanes) {
    const auto spread = [&]<int... kOperands>(std::integer_sequence<int, kOperands...> /*all*/) HWY_ATTR {
      (hn::StoreU(kind.template operand<kOperands>(from), BitsTag(), to + std::ptrdiff_t{kOperands} * kLanes), ...);
    };
    spread(std::make_integer_sequence<int, kRunOperands>());
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
