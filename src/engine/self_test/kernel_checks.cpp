#include "engine/self_test/kernel_checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/reference/reference_backend.h"
#include "backend/sampling/noise.h"
#include "backend/sampling/sampler.h"
#include "base/fail.h"
#include "checkpoint/random_tensors.h"
#include "models/model.h"

namespace unspool {
namespace {

constexpr int kVocabulary = 769;
constexpr int kContext = 96;
/// More than one tile of rows, and several pages.
constexpr int kPrompt = 70;
constexpr int kDecoded = 4;
constexpr int kCrowd = 20;
constexpr int kMaxBatch = kCrowd + 4;

/// A back end may make up random weights in its own way, so these are stored.
class StoredTensors final : public TensorSource {
 public:
  explicit StoredTensors(DType type) : type_(type) {}

  bool contains(const std::string& /*name*/) const override { return false; }
  Weight get(const TensorRequest& request) const override {
    return Weight::from_values(request.layout(type_), RandomTensors(type_).get(request).to_floats());
  }

 private:
  DType type_;
};

/// Several times what rounding to the format costs. The logits' deviation is about 1, and so is a wrong kernel's error.
double tolerance_of(DType type) { return type == DType::kBF16 ? 0.15 : type == DType::kF16 ? 0.02 : 0.001; }

/// Runs a family, which gives its largest error or throws, and adds what it shows to `check`.
void judge(DType type, SelfCheck& check, const std::function<double()>& family) {
  try {
    const double error = family();
    check.largest_error = std::max(check.largest_error, error);
    if (error > tolerance_of(type)) {
      fail("a log-probability is off by {:.3g}, and rounding explains {}", error, tolerance_of(type));
    }
  } catch (const Error& error) {
    if (check.passed()) check.failure = fmt::format("in {}, {}", name_of(type), error.what());
  }
}

Program tiny_model(std::string_view settings, DType type) {
  const std::string config = fmt::format(R"({{"vocab_size": {}, {}}})", kVocabulary, settings);
  return build_program(Config::parse(config, "the self-test's model"), StoredTensors(type));
}

TokenId token_at(int text, int position) {
  return static_cast<TokenId>(random_bits(random_bits(text, 0), position) % kVocabulary);
}

/// Consecutive tokens of a sequence, whose number picks its pages. Sequences of one text have the same tokens.
struct Piece {
  int sequence = 0;
  int text = 0;
  Phase phase = Phase::kDecode;
  int position = 0;
  int length = 1;
  /// Asked of the last token. By default, every fifth token and each generated one scores the next.
  std::vector<Pick> picks;
};

using Choices = std::vector<Choice>;

Choices run_step(Backend& backend, const std::vector<Piece>& pieces) {
  const int page_tokens = backend.capacity().page_tokens;
  Step step;
  std::size_t picks = 0;
  for (const Piece& piece : pieces) {
    Span span{.phase = piece.phase, .position = piece.position, .picks = piece.picks};
    for (int offset = 0; offset < piece.length; ++offset) {
      const int position = piece.position + offset;
      span.tokens.push_back(token_at(piece.text, position));
      if (piece.picks.empty() && (piece.phase == Phase::kDecode || position % 5 == 0)) {
        span.picks.push_back({.offset = offset, .forced = token_at(piece.text, position + 1), .alternatives = 3});
      }
    }
    const int pages = (kContext + page_tokens - 1) / page_tokens;
    for (int page = 0; page < pages; ++page) span.pages.push_back(piece.sequence * pages + page);
    if (backend.capacity().window > 0) span.window_pages = span.pages;
    if (backend.capacity().states > 0) span.state = piece.sequence;
    picks += span.picks.size();
    step.spans.push_back(std::move(span));
  }
  backend.submit(step);
  Choices choices = backend.collect();
  if (choices.size() != picks) fail("{} picks got {} answers", picks, choices.size());
  return choices;
}

/// Each family throws Error at the first thing that is wrong. They run in order, and build on each other's KV cache.
class KernelChecks {
 public:
  KernelChecks(Backend& backend, const Program& program, const BackendOptions& options)
      : backend_(backend), reference_(reference::make_backend(program, options)) {}

  void prompt() { compare({{.phase = Phase::kPrefill, .length = kPrompt}}, &alone_); }

  void decoding() {
    for (int i = 0; i < kDecoded; ++i) compare({{.position = kPrompt + i}}, &alone_);
  }

  // A product picks its kernel by the number of rows.
  void batches() {
    compare(crowd(kCrowd, {.phase = Phase::kPrefill, .length = 3}));
    int position = 3;
    for (const int rows : {kCrowd, 9, 3}) compare(crowd(rows, {.position = position++}));
  }

  // Rounding may reorder close tokens, so the rule is applied to the back end's own likeliest ones. Each setting
  // leaves the others no chance.
  void sampling() {
    constexpr std::array<SamplingParams, 5> kSettings{{{}, {2, 1}, {2, 5}, {1.5F, 12, 0.5F}, {0.1F, 0, 0.9F}}};
    Piece piece{.position = kPrompt + kDecoded};
    for (int i = 0; i < kCrowd; ++i) {
      piece.picks.push_back({.sampling = kSettings[i % kSettings.size()], .alternatives = kMaxAlternatives});
      piece.picks.back().sampling.key = draw_key(1, i, 0);
    }
    const Choices choices = compare({piece});
    for (std::size_t i = 0; i < choices.size(); ++i) {
      std::vector<float> logits(kVocabulary, -std::numeric_limits<float>::infinity());
      for (const TokenLogprob& likely : choices[i].alternatives) {
        if (likely.id < 0 || likely.id >= kVocabulary) fail("token {} is not in the vocabulary", likely.id);
        logits[likely.id] = likely.logprob;
      }
      const TokenId due = choose(logits, piece.picks[i], 0).token;
      if (choices[i].token != due) fail("token {} was drawn where {} was due", choices[i].token, due);
    }
  }

  // The first text again, in other pages, cut in two, and beside other sequences.
  void same_bits() {
    constexpr int kTwin = kCrowd + 1, kCut = 33;
    Choices again = run_step(backend_, {{.sequence = kTwin, .phase = Phase::kPrefill, .length = kCut}});
    for (int i = -1; i < kDecoded; ++i) {
      std::vector<Piece> pieces = crowd(3, {.position = 7 + i});
      const std::size_t others = pieces.size();
      pieces.push_back(i < 0 ? Piece{kTwin, 0, Phase::kPrefill, kCut, kPrompt - kCut}
                             : Piece{.sequence = kTwin, .position = kPrompt + i});
      const Choices choices = run_step(backend_, pieces);
      again.insert(again.end(), choices.begin() + others, choices.end());
    }
    if (again != alone_) fail("a sequence gave other results in a batch than alone");
  }

  void run(void (KernelChecks::*family)(), SelfCheck& check) {
    judge(backend_.info().dtype, check, [&] {
      largest_error_ = 0;
      (this->*family)();
      return largest_error_;
    });
  }

 private:
  static std::vector<Piece> crowd(int count, const Piece& each) {
    std::vector<Piece> pieces(count, each);
    for (int i = 0; i < count; ++i) pieces[i].sequence = pieces[i].text = i + 1;
    return pieces;
  }

  void note(float got, float expected) {
    const double error = std::isfinite(got) ? std::abs(got - expected) : std::numeric_limits<float>::max();
    largest_error_ = std::max(largest_error_, error);
  }

  /// Runs a step on both back ends. Wrong numbers do not throw, so that a family still fills the KV cache for the next.
  Choices compare(const std::vector<Piece>& pieces, Choices* record = nullptr) {
    const Choices expected = run_step(*reference_, pieces);
    Choices choices = run_step(backend_, pieces);
    if (record != nullptr) record->insert(record->end(), choices.begin(), choices.end());
    for (std::size_t i = 0; i < choices.size(); ++i) {
      const Choice& choice = choices[i];
      if (!choice.finite) fail("the logits are not finite");
      if (choice.alternatives.size() != expected[i].alternatives.size()) fail("the likeliest tokens are missing");
      if (choice.token == expected[i].token) {
        note(choice.logprob, expected[i].logprob);
      } else if (pieces.front().picks.empty()) {
        fail("token {} was scored in place of {}", choice.token, expected[i].token);
      }
      for (std::size_t rank = 0; rank < choice.alternatives.size(); ++rank) {
        note(choice.alternatives[rank].logprob, expected[i].alternatives[rank].logprob);
      }
    }
    return choices;
  }

  Backend& backend_;
  std::unique_ptr<Backend> reference_;
  double largest_error_ = 0;
  Choices alone_;
};

}  // namespace

Program self_test_program(DType type) {
  constexpr std::string_view kGpt2 = R"("model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 1, "n_inner": 136)";
  const std::string llama =
      fmt::format(R"("model_type": "{}", "num_hidden_layers": 2, "hidden_size": 72, "intermediate_size": 136, )"
                  R"("num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": {})",
                  type == DType::kBF16 ? "qwen2" : "llama", type == DType::kBF16 ? 128 : 64);
  return tiny_model(type == DType::kF16 ? kGpt2 : llama, type);
}

BackendOptions self_test_options(DType type) {
  return {.dtype = type, .context = kContext, .max_batch = kMaxBatch, .step_tokens = 128, .cache_tokens = 4096};
}

void check_kernels(Backend& backend, const Program& program, std::vector<SelfCheck>& checks) {
  constexpr std::array kFamilies = {std::pair{"prompt products and attention", &KernelChecks::prompt},
                                    std::pair{"decoding products and attention", &KernelChecks::decoding},
                                    std::pair{"batched rows", &KernelChecks::batches},
                                    std::pair{"sampling filters", &KernelChecks::sampling},
                                    std::pair{"same bits alone and in a batch", &KernelChecks::same_bits}};
  KernelChecks tester(backend, program, self_test_options(program.stored_type));
  checks.resize(kFamilies.size());
  for (std::size_t i = 0; i < kFamilies.size(); ++i) {
    checks[i].name = kFamilies[i].first;
    tester.run(kFamilies[i].second, checks[i]);
  }
}

void check_other_layers(const MakeBackend& make_backend, DType type, std::vector<SelfCheck>& checks) {
  // A token takes all the experts, since rounding could change its choice of some.
  constexpr std::string_view kSizes =
      R"("num_hidden_layers": 2, "hidden_size": 72, "intermediate_size": 40, "moe_intermediate_size": 40, )"
      R"("num_attention_heads": 2, "head_dim": 64, "num_experts_per_tok": 2)";
  constexpr std::array kModels = {
      std::pair{"experts and recurrent layers",
                R"("model_type": "qwen3_5_moe_text", "num_key_value_heads": 1, "full_attention_interval": 2, )"
                R"("linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_value_head_dim": 32, )"
                R"("num_experts": 2, "shared_expert_intermediate_size": 40)"},
      std::pair{"sliding windows and sinks",
                R"("model_type": "gpt_oss", "num_key_value_heads": 1, "sliding_window": 40, "num_local_experts": 2)"},
      std::pair{"latent attention",
                R"("model_type": "glm4_moe_lite", "q_lora_rank": 40, "kv_lora_rank": 64, "qk_nope_head_dim": 32, )"
                R"("v_head_dim": 32, "n_routed_experts": 2, "routed_scaling_factor": 1)"}};
  BackendOptions options = self_test_options(type);
  // No sequence here gives back the window pages that it has passed.
  options.max_batch *= 2;
  for (const auto& model : kModels) {
    SelfCheck& check = checks.emplace_back();
    check.name = model.first;
    judge(type, check, [&] {
      const Program program = tiny_model(fmt::format("{}, {}", kSizes, model.second), type);
      const std::unique_ptr<Backend> backend = make_backend(program, options);
      KernelChecks tester(*backend, program, options);
      for (const auto family :
           {&KernelChecks::prompt, &KernelChecks::decoding, &KernelChecks::batches, &KernelChecks::same_bits}) {
        tester.run(family, check);
      }
      return check.largest_error;
    });
  }
}

void check_beam_search(const MakeBackend& make_backend, DType type, SelfCheck& check) {
  // T5 does not scale its scores, so a larger head would magnify rounding.
  constexpr std::string_view kT5 =
      R"("model_type": "t5", "num_layers": 1, "d_model": 64, "d_ff": 136, "num_heads": 2, "d_kv": 8)";
  constexpr std::string_view kBart =
      R"("model_type": "bart", "encoder_layers": 1, "decoder_layers": 1, "d_model": 64, "encoder_ffn_dim": 136, )"
      R"("decoder_ffn_dim": 136, "encoder_attention_heads": 1, "decoder_attention_heads": 1)";
  check.name = "encoders and beams";
  judge(type, check, [&] {
    const Program program = tiny_model(type == DType::kF16 ? kBart : kT5, type);
    return largest_search_error(*make_backend(program, self_test_options(type)), program);
  });
}

}  // namespace unspool
