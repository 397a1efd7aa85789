#include "decoding/constraint/constraint_maker.h"

#include <algorithm>
#include <utility>

namespace unspool {

ConstraintMaker::ConstraintMaker(std::optional<text::Tokenizer> tokenizer, int vocabulary)
    : tokenizer_(std::move(tokenizer)), vocabulary_size_(vocabulary) {}

std::vector<Constraint> ConstraintMaker::make(const Settings& settings) {
  if (!settings.constraint || !tokenizer_) return {};
  const text::Tokenizer& tokenizer = *tokenizer_;
  std::call_once(indexed_, [&] { vocabulary_ = std::make_unique<GrammarVocabulary>(tokenizer, vocabulary_size_); });
  return Constraint::for_choices(settings, compile(*settings.constraint, settings.cache_scope), tokenizer, workers_);
}

// Requests that come together with one grammar wait for the first to compile it.
std::shared_ptr<const CompiledGrammar> ConstraintMaker::compile(const ConstraintSource& source,
                                                                const std::string& scope) {
  const auto is_same = [&](const Entry& each) {
    return each.scope == scope && each.source.field == source.field && each.source.grammar == source.grammar;
  };
  std::unique_lock lock(mutex_);
  if (const auto known = std::ranges::find_if(recent_, is_same); known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    const Compiled compiled = known->compiled;
    lock.unlock();
    return compiled.get();
  }
  std::promise<std::shared_ptr<const CompiledGrammar>> promise;
  recent_.push_front({scope, source, promise.get_future().share()});
  evict();
  lock.unlock();
  try {
    auto compiled = std::make_shared<const CompiledGrammar>(source, *vocabulary_);
    promise.set_value(compiled);
    return compiled;
  } catch (const std::exception&) {
    lock.lock();
    recent_.remove_if(is_same);
    promise.set_exception(std::current_exception());
    throw;
  }
}

void ConstraintMaker::evict() {
  constexpr std::size_t kMostGrammars = 64;
  constexpr std::size_t kMostBytes = std::size_t{256} << 20;
  std::size_t count = 0;
  std::size_t bytes = 0;
  recent_.remove_if([&](const Entry& each) {
    const bool is_ready = each.compiled.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    bytes += each.source.grammar.size() + (is_ready ? each.compiled.get()->bytes() : 0);
    return ++count > kMostGrammars || bytes > kMostBytes;
  });
}

}  // namespace unspool
