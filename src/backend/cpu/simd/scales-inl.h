// Decodes the scales and offsets in a chunk of a quantised panel to floats, for the products to share. The code is
// compiled once for each kind of quant::Level, whatever formats use it, and gives exactly what quant::scale_of() does.

namespace unspool::cpu::HWY_NAMESPACE {

/// Each entry is a panel wide. With offsets, value = scale * code - offset.
template <int kEntries>
struct DecodedLevel {
  static constexpr std::ptrdiff_t kOffsets = std::ptrdiff_t{kEntries} * kPanelWidth;

  /// The scales, and kOffsets after each its offset.
  HWY_ALIGN_MAX std::array<float, 2 * kOffsets> values;
};

using ChunkScales = DecodedLevel<kMostChunkDepth / kRunDepth>;

/// A sign, an exponent and a mantissa, in the low bits of each lane. From kNotFinite up the magnitudes give NaN. No
/// operation meets a subnormal f32, which on some processors takes a hundred times as long.
template <int kExponentBits, int kMantissaBits, std::uint32_t kNotFinite>
HWY_INLINE Vector small_float(Words words) {
  constexpr int kSignAt = kExponentBits + kMantissaBits;
  constexpr int kShift = 23 - kMantissaBits;
  constexpr std::uint32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  constexpr auto kLeastNormal = std::bit_cast<float>(kRebias + (1 << 23));
  const Words magnitude = hn::And(hn::ShiftLeft<kShift>(words), splat_word(((1U << kSignAt) - 1) << kShift));
  const Vector as_normal = hn::BitCast(Tag(), hn::Add(magnitude, splat_word(kRebias)));
  // The second is the value of a subnormal, and exceeds the first for any other.
  const Vector size = hn::Min(as_normal, hn::MulAdd(as_normal, splat(2), splat(-kLeastNormal)));
  const auto is_finite = hn::Lt(as_normal, splat(std::bit_cast<float>(kRebias + (kNotFinite << kShift))));
  return hn::CopySignToAbs(hn::IfThenElse(is_finite, size, splat(std::numeric_limits<float>::quiet_NaN())),
                           hn::BitCast(Tag(), hn::ShiftLeft<31 - kSignAt>(words)));
}

/// The number in the low bits of each lane, whatever lies above them.
template <quant::Field kField>
HWY_INLINE Vector number_in(Words words) {
  using enum quant::Encoding;
  if constexpr (kField.encoding == kInteger) {
    const Words number = hn::Sub(hn::And(words, splat_word((1U << kField.bits) - 1)), splat_word(kField.bias));
    return hn::ConvertTo(Tag(), hn::BitCast(hn::RebindToSigned<Tag>(), number));
  } else if constexpr (kField.encoding == kE8M0) {
    const Words power = hn::ShiftRight<1>(hn::ShiftLeft<24>(words));
    return hn::Max(hn::BitCast(Tag(), power), splat(0x1p-127F));
  } else if constexpr (kField.encoding == kE4M3) {
    return small_float<4, 3, 0x7f>(words);
  } else if constexpr (kField.encoding == kF16) {
    return small_float<5, 10, 0x7c00>(words);
  } else {
    static_assert(kField.encoding == kF32);
    return hn::BitCast(Tag(), hn::ShiftLeft<32 - kField.bits>(words));
  }
}

/// The words of one level in a chunk.
struct LevelTask {
  const std::uint32_t* words;
  int count;
  /// Entry i is multiplied by entry i >> shift of the level above, whose offsets lie `above_offsets` after its scales.
  const float* above;
  std::ptrdiff_t above_offsets;
  int shift;
  /// Whether the offsets are to be multiplied by the scales.
  bool has_zero_points;
};

template <quant::Level kLevel>
void decode_level(const LevelTask& shared_task, float* to) {
  constexpr unsigned kBits = kLevel.bits();
  const LevelTask task = shared_task;
  const auto word_at = [&](std::size_t bit) HWY_ATTR {
    const std::uint32_t* vector = task.words + bit / 32 * kLanes;
    if constexpr (kBits % 16 == 0) return load_words(vector);
    const auto within = static_cast<int>(bit % 32);
    const Words low = hn::ShiftRightSame(load_words(vector), within);
    if constexpr (32 % kBits == 0) return low;
    return hn::Or(low, hn::ShiftLeftSame(hn::ShiftLeft<1>(load_words(vector + kLanes)), 31 - within));
  };
  for (std::size_t i = 0; i < static_cast<std::size_t>(task.count); ++i) {
    const float* above = task.above + (i >> task.shift) * kPanelWidth;
    const auto decode = [&](Words word, std::size_t at) HWY_ATTR {
      const Vector scale = hn::Mul(number_in<kLevel.scale>(word), load(above + at));
      store(scale, to + i * kPanelWidth + at);
      if constexpr (kLevel.offset.bits > 0) {
        const Vector offset = hn::Mul(number_in<kLevel.offset>(hn::ShiftRight<kLevel.scale.bits>(word)),
                                      load(above + task.above_offsets + at));
        store(task.has_zero_points ? hn::Mul(offset, scale) : offset,
              to + ChunkScales::kOffsets + i * kPanelWidth + at);
      }
    };
    const Words first = word_at(2 * i * kBits);
    decode(first, 0);
    if constexpr (kBits <= 16) {
      decode(hn::ShiftRight<kBits>(first), kLanes);
    } else {
      decode(word_at((2 * i + 1) * kBits), kLanes);
    }
  }
}

using LevelDecoder = void (*)(const LevelTask& task, float* to);

/// Null for a level that stores nothing.
template <quant::Level kLevel>
constexpr LevelDecoder decoder_of() {
  if constexpr (kLevel.bits() > 0) return decode_level<kLevel>;
  return nullptr;
}

struct FormatDecoders {
  LevelDecoder blocks;
  LevelDecoder groups;
  bool has_zero_points;
};

template <quant::FormatId kId>
constexpr FormatDecoders decoders_of() {
  constexpr quant::Format kFormat = quant::describe(kId);
  static_assert(kFormat.block.bits() == 0 || kFormat.group.bits() == 0 ||
                    (kFormat.block.offset.bits > 0) == (kFormat.group.offset.bits > 0),
                "an offset at one of two levels would need a factor of 1 at the other");
  return {decoder_of<kFormat.block>(), decoder_of<kFormat.group>(), kFormat.offset == quant::Offset::kZeroPoint};
}

template <std::size_t... kIds>
constexpr std::array<FormatDecoders, sizeof...(kIds)> all_decoders(std::index_sequence<kIds...> /*ids*/) {
  return {decoders_of<static_cast<quant::FormatId>(kIds)>()...};
}

constexpr auto kDecoders = all_decoders(std::make_index_sequence<quant::kFormatCount>());

/// Writes entry k >> CodeLayout::scale_shift for each depth k of the chunk, with its scale times `unit`.
void decode_scales(const CodeLayout& layout, const Chunk& chunk, const std::uint32_t* words, float unit,
                   ChunkScales& to) {
  constexpr int kAll = 31;
  const FormatDecoders& decoders = kDecoders[static_cast<int>(layout.format.id)];
  DecodedLevel<1> top;
  for (std::size_t at = 0; at < kPanelWidth; at += kLanes) {
    store(splat(unit), &top.values[at]);
    store(splat(1), &top.values[kPanelWidth + at]);
  }
  LevelTask task{words, chunk.blocks, top.values.data(), kPanelWidth, kAll, decoders.has_zero_points};
  if (decoders.groups == nullptr) return decoders.blocks(task, to.values.data());

  ChunkScales blocks;
  if (decoders.blocks != nullptr) {
    task.has_zero_points = false;
    decoders.blocks(task, blocks.values.data());
    task.above = blocks.values.data();
    task.above_offsets = ChunkScales::kOffsets;
    task.shift = layout.block_shift - layout.scale_shift;
  }
  task.words += std::ptrdiff_t{chunk.groups_at} * kLanes;
  task.count = chunk.groups;
  task.has_zero_points = decoders.has_zero_points;
  decoders.groups(task, to.values.data());
}

}  // namespace unspool::cpu::HWY_NAMESPACE
