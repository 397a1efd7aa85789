#include <math.h>

#include "tests.h"

enum { kRows = 24, kVocabulary = 50, kFirst = 31, kSecond = 7 };

/// Each row's best two logits are 6 and 5.5, and all others 4. Gives a bit for each row, set where the second was
/// drawn.
static uint32_t draw(unspool_type type, unspool_sampling settings) {
  describe("sample of type %d, temperature %g, top_k %d, top_p %g, min_p %g", type, settings.temperature,
           settings.top_k, settings.top_p, settings.min_p);
  const Array logits = array_between(type, kRows * kVocabulary, 4, 4);
  const Array tokens = array_of_keys(UNSPOOL_I32, kRows);
  const Array logprobs = array_of_keys(UNSPOOL_F32, kRows);
  for (int row = 0; row < kRows; ++row) {
    put(logits, row * kVocabulary + kFirst, 6);
    put(logits, row * kVocabulary + kSecond, 5.5);
  }
  upload(logits);
  CHECK(unspool_sample(type, logits.device, tokens.device, logprobs.device, kRows, kVocabulary, settings,
                       on_stream()) == UNSPOOL_OK);
  download(tokens);
  download(logprobs);

  const double log_total = log(exp(6) + exp(5.5) + (kVocabulary - 2) * exp(4));
  uint32_t seconds = 0;
  for (int row = 0; row < kRows; ++row) {
    const int token = (int)get(tokens, row);
    CHECK(token == kFirst || token == kSecond);
    CHECK(fabsl(get(logprobs, row) - (get(logits, token) - log_total)) < 1e-4);
    seconds |= (uint32_t)(token == kSecond) << row;
  }
  array_free(logits);
  array_free(tokens);
  array_free(logprobs);
  return seconds;
}

void test_sampling(void) {
  const uint32_t drawn = draw(UNSPOOL_F32, (unspool_sampling){1, 2, 1, 0, 5, 0});
  CHECK(drawn != 0 && drawn != (1U << kRows) - 1);
  // The best two have probabilities of 0.12 and 0.07, so each filter keeps just those.
  CHECK(draw(UNSPOOL_F16, (unspool_sampling){1, 0, 0.15F, 0, 5, 0}) == drawn);
  CHECK(draw(UNSPOOL_BF16, (unspool_sampling){1, 0, 1, 0.5F, 5, 0}) == drawn);
  CHECK(draw(UNSPOOL_F32, (unspool_sampling){1, 2, 1, 0, 6, 0}) != drawn);
  CHECK(draw(UNSPOOL_F32, (unspool_sampling){1, 2, 1, 0, 5, 1}) != drawn);
  CHECK(draw(UNSPOOL_F32, (unspool_sampling){0, 0, 0, 0, 0, 0}) == 0);
}
