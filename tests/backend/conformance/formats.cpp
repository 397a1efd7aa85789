// Weights that are stored quantised: each format, each size of block, and formats that meet in one layer.

#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"
#include "support/edited_codes.h"

namespace unspool::test {
namespace {

using quant::FormatId;
using quant::WeightFormat;

/// Without a format, a matrix is floats.
using Stored = std::optional<WeightFormat>;

struct StoredModel {
  /// Of all matrices but those below.
  Stored format;
  Stored key = format;
  Stored value = format;
  Stored up = format;
  Stored shared_expert = format;
  /// One block of 256, and a short one.
  int hidden = 288;
  int inner = 32;
  AttentionShape shape{2, 1, 16, 0.25F};
  bool is_tied = false;
  /// The parts of one more product, whose last is short, as in a delta net's inputs.
  std::vector<Stored> parts{};
};

class StoredSketch : public Sketch {
 public:
  using Sketch::Sketch;

  Weight stored_matrix(const Stored& format, int rows, int columns, float deviation) {
    if (!format) return matrix(rows, columns, deviation);
    return Weight::random({"stored", DType::kBF16, rows, columns}, {++seed_, 0, deviation * std::sqrt(3.F)}, *format);
  }
  Projection stored(const Stored& format, int outputs, int inputs, bool has_bias = false) {
    return {stored_matrix(format, outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs))),
            has_bias ? std::optional(vector(outputs, 0, 0.5F)) : std::nullopt};
  }

 private:
  std::uint64_t seed_ = 0;
};

/// A scale with all its bits set is not finite, in any encoding of floats.
Weight with_spoilt_row(const Weight& table, WeightFormat format, TokenId token) {
  const quant::Format described = format.description();
  return edit_codes(table, [&](std::int64_t index, const quant::CodeRow& row) {
    const bool has_blocks = described.block.bits() > 0;
    const int bits = (has_blocks ? described.block : described.group).scale.bits;
    if (index == token) *(has_blocks ? row.blocks : row.groups) |= ~0U >> (32 - bits);
  });
}

ValueId add_stored_attention(StoredSketch& s, const StoredModel& stored, ValueId x) {
  const AttentionShape& shape = stored.shape;
  const ValueId input = s.normed(x);
  const auto heads = [&](const Stored& format, int count) {
    return s.linear(input, s.stored(format, count * shape.head_size, s.hidden(), /*has_bias=*/true));
  };
  const RotaryEmbedding rotation = Sketch::rotation(shape.head_size, shape.head_size / 2, op::Rotary::Pairing::kHalves);
  const ValueId query = s.rotary(heads(stored.format, shape.heads), rotation);
  const ValueId key = s.rotary(heads(stored.key, shape.kv_heads), rotation);
  const ValueId attended = s.attention(query, key, heads(stored.value, shape.kv_heads), shape);
  return s.add(x, s.linear(attended, s.stored(stored.format, s.hidden(), shape.heads * shape.head_size)));
}

/// A gated MLP with a product for each head in its middle.
ValueId add_stored_mlp(StoredSketch& s, const StoredModel& stored, ValueId x) {
  constexpr int kHeadOutputs = 24;
  const ValueId input = s.normed(x);
  const ValueId gate = s.linear(input, s.stored(stored.format, 2 * stored.inner, s.hidden()));
  const ValueId activated = s.activate(gate, Activation::kSilu);
  const ValueId gated = s.multiply(activated, s.linear(input, s.stored(stored.up, 2 * stored.inner, s.hidden())));
  const ValueId heads = s.head_linear(gated, {s.stored(stored.format, kHeadOutputs, stored.inner).weight,
                                              s.stored(stored.format, kHeadOutputs, stored.inner).weight});
  return s.add(x, s.linear(heads, s.stored(stored.format, s.hidden(), 2 * kHeadOutputs)));
}

/// The router's logits come from a table, so that no rounding changes which experts run.
ValueId add_stored_experts(StoredSketch& s, const StoredModel& stored, ValueId x, int vocabulary) {
  const Routing routing{.experts = 2, .chosen = 1, .shared = Routing::Shared::kPlain};
  const ValueId input = s.normed(x);
  op::Experts experts{input, s.embed_tokens(s.matrix(vocabulary, routing.logits(), 1)), routing};
  for (int i = 0; i <= routing.experts; ++i) {
    const bool is_shared = i == routing.experts;
    const Stored& format = is_shared ? stored.shared_expert : stored.format;
    experts.experts.push_back({s.stored(format, stored.inner, s.hidden()),
                               s.stored(is_shared ? format : stored.up, stored.inner, s.hidden()),
                               s.stored(format, s.hidden(), stored.inner)});
  }
  return s.add(x, s.experts(experts));
}

ValueId add_stored_parts(StoredSketch& s, const StoredModel& stored, ValueId x) {
  std::vector<Weight> parts;
  parts.reserve(stored.parts.size());
  for (const Stored& format : stored.parts) {
    parts.push_back(s.stored(format, &format == &stored.parts.back() ? 8 : fused::kPartRows, s.hidden()).weight);
  }
  const Weight joined = Weight::concatenate(parts);
  return s.add_branch(x, s.linear(s.normed(x), {joined}), static_cast<int>(joined.rows()));
}

Program stored_program(const StoredModel& stored, TinyModel model) {
  model.hidden = stored.hidden;
  StoredSketch s(model);
  const float output_deviation = 2 / std::sqrt(static_cast<float>(s.hidden()));
  const Weight output = s.stored_matrix(stored.format, model.vocabulary, s.hidden(), output_deviation);
  Weight table = stored.is_tied ? output : s.stored_matrix(stored.format, model.vocabulary, s.hidden(), 1);
  if (stored.format && model.poisoned_token && !stored.is_tied) {
    table = with_spoilt_row(table, *stored.format, *model.poisoned_token);
  }
  ValueId x = add_stored_attention(s, stored, s.embed_tokens(table));
  if (!stored.parts.empty()) x = add_stored_parts(s, stored, x);
  x = add_stored_experts(s, stored, add_stored_mlp(s, stored, x), model.vocabulary);
  return s.end(s.linear(s.normed(s.pick_rows(x)), {output}));
}

void expect_stored_conformance(const ConformanceCase& test_case, const StoredModel& stored) {
  const Lengths lengths{.prompt = test_case.slow ? 5 : 21, .generated = 2, .sequences = 2};
  expect_conformance(with_stored_formats(variant_of(test_case, std::bind_front(stored_program, stored), lengths)));
}

/// Whether only a few formats, which have most kinds of code and scale between them, stand for all.
bool takes_few_formats([[maybe_unused]] const ConformanceCase& test_case) {
#ifdef __SANITIZE_ADDRESS__
  return true;
#else
  return test_case.slow;
#endif
}

std::vector<FormatId> formats_for(const ConformanceCase& test_case) {
  if (takes_few_formats(test_case)) return {FormatId::kQ4K, FormatId::kQ6K, FormatId::kIq4Nl, FormatId::kFp8};
  std::vector<FormatId> all(quant::kFormatCount);
  for (int id = 0; id < quant::kFormatCount; ++id) all[id] = static_cast<FormatId>(id);
  return all;
}

testing::Message name_of_format(WeightFormat format) {
  return testing::Message() << format.description().name << " (format " << static_cast<int>(format.id)
                            << ") in blocks of " << format.block_columns;
}

TEST_P(Features, EachStoredFormat) {
  for (const FormatId id : formats_for(GetParam())) {
    const WeightFormat format{id, 256};
    SCOPED_TRACE(name_of_format(format));
    expect_stored_conformance(GetParam(), {.format = format});
  }
}

TEST_P(Features, EachSizeOfAStoredBlock) {
  std::vector<FormatId> ids = {FormatId::kW4Zero};
  if (!takes_few_formats(GetParam())) ids.insert(ids.end(), {FormatId::kFp8, FormatId::kW8, FormatId::kNvfp4});
  for (const FormatId id : ids) {
    for (const int block_columns : {64, 128, WeightFormat::kWholeRow}) {
      const WeightFormat format{id, block_columns};
      SCOPED_TRACE(name_of_format(format));
      expect_stored_conformance(GetParam(), {.format = format, .hidden = 192});
    }
  }
}

TEST_P(Features, StoredFormatsOfOddSizesWithATiedTable) {
  std::vector<WeightFormat> formats = {{FormatId::kQ3K, 64}, {FormatId::kQ51}};
  if (!takes_few_formats(GetParam())) {
    formats.insert(formats.end(), {{FormatId::kFp8, 64}, {FormatId::kInt8}, {FormatId::kMxfp4}, {FormatId::kW4, 128}});
  }
  for (const WeightFormat& format : formats) {
    SCOPED_TRACE(name_of_format(format));
    expect_stored_conformance(
        GetParam(), {.format = format, .hidden = 139, .inner = 24, .shape = {3, 1, 8, 0.35F}, .is_tied = true});
  }
}

constexpr WeightFormat kQ4K{FormatId::kQ4K, 256};
constexpr WeightFormat kQ6K{FormatId::kQ6K, 256};
constexpr WeightFormat kQ80{FormatId::kQ80};

TEST_P(Features, QueriesKeysAndValuesInDifferentFormats) {
  constexpr AttentionShape kWholeParts{2, 2, fused::kPartRows / 2, 0.18F};
  const auto expect_parts = [](const StoredModel& stored, std::size_t parts) {
    SCOPED_TRACE(testing::Message() << parts << " parts");
    std::size_t found = 0;
    for (const fused::Stage& stage : fuse(stored_program(stored, {})).stages) {
      if (const auto* joined = std::get_if<fused::SelfAttention>(&stage)) found += joined->weight.parts().size();
    }
    EXPECT_EQ(found, parts);
    expect_stored_conformance(GetParam(), stored);
  };
  expect_parts({.format = kQ4K, .value = kQ6K, .hidden = 256, .shape = kWholeParts}, 2);
  expect_parts({.format = kQ80, .key = std::nullopt, .hidden = 96, .shape = kWholeParts}, 3);
  // Parts too short to be joined get plain stages.
  expect_parts({.format = std::nullopt, .value = kQ80, .hidden = 96}, 0);
}

TEST_P(Features, AProductInSeveralFormats) {
  expect_stored_conformance(GetParam(), {.format = kQ4K, .hidden = 256, .parts = {kQ6K, kQ4K, kQ80}});
  expect_stored_conformance(GetParam(), {.format = kQ4K, .hidden = 256, .parts = {kQ6K, kQ4K, std::nullopt}});
}

TEST_P(Features, GateAndUpInDifferentFormats) {
  expect_stored_conformance(GetParam(), {.format = kQ4K, .up = kQ80, .hidden = 96});
}

TEST_P(Features, ASharedExpertInAnotherFormat) {
  expect_stored_conformance(GetParam(), {.format = kQ4K, .shared_expert = kQ6K, .hidden = 96});
}

}  // namespace
}  // namespace unspool::test
