#include "decoding/constraint/matcher.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <stdexcept>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/printable.h"

namespace unspool {
namespace {

/// The first mask of a state that allows most of 150,000 tokens takes about a fiftieth of this.
constexpr std::int64_t kMostParserSteps = 50'000'000;

struct ParserLimit {
  std::int64_t steps_left = 0;
  const std::atomic<bool>* abandoned = nullptr;
};
thread_local ParserLimit parser_limit;

template <class Call>
auto blaming_grammar(const std::string& field, const std::atomic<bool>* abandoned, Call call) {
  parser_limit = {kMostParserSteps, abandoned};
  try {
    return call();
  } catch (const std::runtime_error& error) {
    refuse_param(field, "{} cannot be enforced: {}", field, printable(error.what()));
  }
}

}  // namespace

GrammarVocabulary::GrammarVocabulary(const text::Tokenizer& tokenizer, int size) {
  std::vector<std::string> tokens(size);
  for (TokenId id = 0; id < size; ++id) {
    // No text has this byte, so a grammar allows a special token only by its id.
    tokens[id] = tokenizer.is_special(id) ? fmt::format("\xFF{};", id) : tokenizer.token_bytes(id);
  }
  info_ = std::make_shared<const xgrammar::TokenizerInfo>(tokens, xgrammar::VocabType::RAW, size, std::vector<int>());
}

CompiledGrammar::CompiledGrammar(const ConstraintSource& source, const GrammarVocabulary& vocabulary)
    : field_(source.field), vocabulary_(vocabulary.info_->GetVocabSize()) {
  // XGrammar's own cache would share rules between clients.
  xgrammar::GrammarCompiler compiler(*vocabulary.info_, /*max_threads=*/1, /*cache_enabled=*/false,
                                     /*max_memory_bytes=*/-1, /*enable_dynamic_compilation=*/true);
  compiled_ = blaming_grammar(field_, nullptr, [&] {
    return std::make_shared<const xgrammar::CompiledGrammar>(compiler.CompileGrammar(source.grammar));
  });
}

std::size_t CompiledGrammar::bytes() const { return compiled_->MemorySizeBytes(); }

Matcher::Matcher(const CompiledGrammar& grammar, const std::atomic<bool>& abandoned)
    : grammar_(grammar), abandoned_(abandoned) {
  matcher_ = blaming_grammar(grammar.field_, &abandoned,
                             [&] { return std::make_unique<xgrammar::GrammarMatcher>(*grammar.compiled_); });
}

Matcher::~Matcher() = default;

bool Matcher::accept(TokenId token) {
  return blaming_grammar(grammar_.field_, &abandoned_, [&] { return matcher_->AcceptToken(token); });
}

void Matcher::roll_back(int tokens) { matcher_->Rollback(tokens); }

TokenMask Matcher::mask() {
  TokenMask mask(ceil_div(grammar_.vocabulary_, 32));
  std::int64_t words = std::ssize(mask);
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  blaming_grammar(grammar_.field_, &abandoned_, [&] { return matcher_->FillNextTokenBitmask(&tensor); });
  if (const int used = grammar_.vocabulary_ % 32; used > 0) mask.back() &= (1U << used) - 1;
  return mask;
}

bool Matcher::is_complete() const { return matcher_->IsCompleted(); }

}  // namespace unspool

// What cmake/xgrammar builds XGrammar to call.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& /*message*/) {}

void CountParserSteps(int steps) {
  unspool::ParserLimit& limit = unspool::parser_limit;
  limit.steps_left -= steps;
  if (limit.steps_left < 0 || (limit.abandoned != nullptr && limit.abandoned->load(std::memory_order_relaxed))) {
    throw std::runtime_error("it is so ambiguous that finding the next tokens takes too many steps");
  }
}

}  // namespace xgrammar
