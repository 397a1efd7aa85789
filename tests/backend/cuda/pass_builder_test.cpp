#include "backend/cuda/pass_builder.h"

#include <gtest/gtest.h>

#include "support/tiny_program.h"

namespace unspool::cuda {
namespace {

std::vector<Pass> passes_of(const Step& step) {
  const Program program = test::tiny_program({});
  const Capacity capacity{.page_tokens = kPageTokens, .pages = 8, .step_tokens = 64, .step_picks = 8, .slots = 4};
  PassLimits limits(PlanFacts(fuse(program), CacheGroups(program, 32)), capacity, 32, /*tensor_cores=*/true);
  limits.choosable_tokens = 10;
  return make_passes(step, limits, 0);
}

Span decoding(int page) {
  return {.phase = Phase::kDecode, .position = 3, .tokens = {1}, .pages = {page}, .picks = {{}}};
}

TEST(PassBuilder, PutsPrefillAndDecodeInOnePass) {
  const Span prompt{.tokens = {1, 2, 3, 4, 5}, .pages = {0}, .picks = {{.offset = 4}}};
  const std::vector<Pass> passes = passes_of({.spans = {decoding(1), prompt, decoding(2), decoding(3)}});
  ASSERT_EQ(passes.size(), 1);
  const PassShape shape = passes[0].shape();
  EXPECT_EQ(shape.kind, PassKind::kPrefill);
  EXPECT_EQ(shape.rows, 8);
  EXPECT_EQ(shape.decode_rows, 3);
  EXPECT_EQ(passes[0].picked_rows, (std::vector{0, 1, 2, 7}));
}

TEST(PassBuilder, CountsThePaddingOfDecodeAsDecode) {
  const std::vector<Pass> passes = passes_of({.spans = {decoding(1), decoding(2), decoding(3)}});
  ASSERT_EQ(passes.size(), 1);
  const PassShape shape = passes[0].shape();
  EXPECT_EQ(shape.kind, PassKind::kDecode);
  EXPECT_EQ(shape.rows, 4);
  EXPECT_EQ(shape.decode_rows, 4);
}

}  // namespace
}  // namespace unspool::cuda
