#include "decoding/constraint/constraint.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "decoding/constraint/mask_workers.h"
#include "decoding/constraint/matcher.h"

namespace unspool {
namespace {

/// What a request's choices share.
struct ConstraintTerms {
  std::shared_ptr<const CompiledGrammar> grammar;
  text::Tokenizer tokenizer;
  std::string field;
  std::vector<TokenId> end_tokens;
  SharedMask allowed;
  std::vector<SharedMask> healing;
};

struct NextTokens {
  SharedMask mask;
  bool is_complete = false;
};

bool has_token(const TokenMask& mask, TokenId id) { return (mask[id / 32] >> id % 32 & 1U) != 0; }

bool has_any(const TokenMask& mask) {
  return std::ranges::any_of(mask, [](std::uint32_t word) { return word != 0; });
}

TokenMask in_both(TokenMask mask, const TokenMask& other) {
  std::ranges::transform(mask, other, mask.begin(), std::bit_and());
  return mask;
}

/// A matcher with the request's other rules. One thread at a time uses it.
class GrammarWalk {
 public:
  GrammarWalk(const ConstraintTerms& terms, const std::atomic<bool>& abandoned)
      : terms_(terms), matcher_(*terms.grammar, abandoned) {}

  /// Goes on by `tokens` for good, and by `draft` only for this mask.
  NextTokens after(std::span<const TokenId> tokens, std::span<const TokenId> draft) {
    for (const TokenId token : tokens) {
      if (matcher_.accept(token)) {
        if (healed_ < terms_.healing.size()) healed_ += terms_.tokenizer.token_bytes(token).size();
      } else if (!terms_.tokenizer.is_special(token)) {  // A forced first token may be special, and is then no text.
        refuse_param(terms_.field, "the model's settings force a token that {} does not allow", terms_.field);
      }
    }
    int guessed = 0;
    for (const TokenId token : draft) guessed += matcher_.accept(token) ? 1 : 0;
    TokenMask mask = matcher_.mask();
    const bool is_complete = matcher_.is_complete();
    if (guessed > 0) matcher_.roll_back(guessed);

    for (const TokenId id : terms_.end_tokens) {
      mask[id / 32] &= ~(1U << id % 32);
      if (is_complete) allow(mask, id);
    }
    if (terms_.allowed) mask = in_both(std::move(mask), *terms_.allowed);
    // The grammar starts with the healed text. Healing's own spellings of it are better, but may all lead out of it.
    if (healed_ < terms_.healing.size() && terms_.healing[healed_]) {
      TokenMask both = in_both(mask, *terms_.healing[healed_]);
      if (has_any(both)) mask = std::move(both);
    }
    return {std::make_shared<const TokenMask>(std::move(mask)), is_complete};
  }

 private:
  const ConstraintTerms& terms_;
  Matcher matcher_;
  std::size_t healed_ = 0;
};

}  // namespace

/// At most one task is posted or running for it, and only that touches the walk.
class Constraint::State : public std::enable_shared_from_this<State> {
 public:
  State(std::shared_ptr<const ConstraintTerms> terms, MaskWorkers& workers)
      : terms_(std::move(terms)), workers_(workers) {}

  NextTokens find_first() { return walk().after({}, {}); }
  void start_with(const NextTokens& first) {
    ready_ = {first};
    words_ = first.mask->size();
  }
  void abandon() { abandoned_ = true; }

  void push(TokenId token) {
    const std::lock_guard lock(mutex_);
    if (error_) return;
    untaken_.push_back(token);
    ++length_;
    if (ready_.size() > 1 && draft_.front() == token) {
      ready_.pop_front();
      draft_.erase(draft_.begin());
    } else {
      ready_.clear();
      draft_.clear();
    }
    restart();
  }

  void look_ahead(std::span<const TokenId> draft) {
    const std::lock_guard lock(mutex_);
    if (error_) return;
    // A draft model asks again after each token, and the masks of the start that stays still hold.
    const auto same = static_cast<std::size_t>(std::ranges::mismatch(draft, draft_).in1 - draft.begin());
    draft_.assign(draft.begin(), draft.end());
    if (ready_.empty()) return;  // The mask that is being made is still wanted.
    ready_.resize(std::min(ready_.size(), 1 + same));
    restart();
  }

  SharedMask mask(std::size_t ahead, std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    const auto is_known = [&] { return ahead < ready_.size() || !is_busy_; };
    if (!is_known() && std::chrono::steady_clock::now() < deadline) changed_.wait_until(lock, deadline, is_known);
    return ahead < ready_.size() ? ready_[ahead].mask : nullptr;
  }

  bool is_slow() {
    const std::lock_guard lock(mutex_);
    return length_ < slow_until_;
  }
  bool is_complete() {
    const std::lock_guard lock(mutex_);
    return !ready_.empty() && ready_.front().is_complete;
  }
  std::exception_ptr error() {
    const std::lock_guard lock(mutex_);
    return error_;
  }

 private:
  GrammarWalk& walk() {
    if (!walk_) walk_ = std::make_unique<GrammarWalk>(*terms_, abandoned_);
    return *walk_;
  }

  bool wants_mask() const {
    if (ready_.empty()) return true;
    if (ready_.size() > draft_.size()) return false;
    const TokenId guess = draft_[ready_.size() - 1];
    return has_token(*ready_.back().mask, guess) && std::ranges::count(terms_->end_tokens, guess) == 0;
  }

  void restart() {
    ++version_;
    if (is_busy_ || !wants_mask()) return;
    is_busy_ = true;
    workers_.post([self = shared_from_this()] { self->work(); }, length_ < slow_until_);
  }

  void work() {
    constexpr auto kSlow = std::chrono::milliseconds(2);
    std::unique_lock lock(mutex_);
    while (!abandoned_ && wants_mask()) {
      const std::int64_t version = version_;
      const std::vector<TokenId> tokens = std::exchange(untaken_, {});
      const std::vector<TokenId> draft(draft_.begin(), draft_.begin() + std::ssize(ready_));
      lock.unlock();
      const auto start = std::chrono::steady_clock::now();
      NextTokens next;
      std::exception_ptr error;
      try {
        next = walk().after(tokens, draft);
      } catch (const std::exception&) {
        error = std::current_exception();
      }
      const bool was_slow = std::chrono::steady_clock::now() - start > kSlow;
      lock.lock();
      if (error) {
        fail_with(error);
        break;
      }
      // Ever longer, so that one sequence can hold up a step only a few times.
      if (was_slow) {
        if (length_ >= slow_until_) caution_ *= 2;
        slow_until_ = length_ + caution_;
      }
      if (version == version_) ready_.push_back(std::move(next));
      changed_.notify_all();
    }
    is_busy_ = false;
    changed_.notify_all();
  }

  // An empty mask blocks the sampler, and the job then asks why.
  void fail_with(const std::exception_ptr& error) {
    error_ = error;
    draft_.clear();
    ready_ = {{std::make_shared<const TokenMask>(words_), false}};
  }

  std::shared_ptr<const ConstraintTerms> terms_;
  MaskWorkers& workers_;
  std::size_t words_ = 0;
  std::atomic<bool> abandoned_ = false;
  std::unique_ptr<GrammarWalk> walk_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// The tokens that the walk has yet to take.
  std::vector<TokenId> untaken_;
  std::vector<TokenId> draft_;
  /// After the tokens so far, and then after each of the draft's.
  std::deque<NextTokens> ready_;
  std::exception_ptr error_;
  bool is_busy_ = false;
  /// Changes whenever the mask that is being made is no longer the next one wanted.
  std::int64_t version_ = 0;
  std::int64_t length_ = 0;
  std::int64_t slow_until_ = 0;
  std::int64_t caution_ = 2;
};

std::vector<Constraint> Constraint::for_choices(const Settings& settings,
                                                std::shared_ptr<const CompiledGrammar> grammar,
                                                const text::Tokenizer& tokenizer, MaskWorkers& workers) {
  const std::string field = grammar->field();
  const auto terms = std::make_shared<const ConstraintTerms>(ConstraintTerms{
      std::move(grammar), tokenizer, field, settings.end_tokens, settings.allowed, settings.healing.allowed});
  std::vector<Constraint> all;
  all.reserve(settings.choices);
  NextTokens first;
  for (int choice = 0; choice < settings.choices; ++choice) {
    auto state = std::make_shared<State>(terms, workers);
    if (choice == 0) first = state->find_first();
    state->start_with(first);
    all.push_back({std::move(state), first.mask});
  }
  if (!first.is_complete && !has_any(*first.mask)) {
    refuse_param(field, "{} allows no text that the model{} can start", field,
                 settings.allowed ? ", with allowed_token_ids," : "");
  }
  return all;
}

Constraint::Constraint(std::shared_ptr<State> state, SharedMask first_mask)
    : state_(std::move(state)), first_mask_(std::move(first_mask)) {}

Constraint::~Constraint() {
  if (state_) state_->abandon();
}

void Constraint::push(TokenId token) { state_->push(token); }

void Constraint::look_ahead(std::span<const TokenId> draft) { state_->look_ahead(draft); }

SharedMask Constraint::mask(std::size_t ahead, std::chrono::steady_clock::time_point deadline) const {
  return state_->mask(ahead, deadline);
}

bool Constraint::is_slow() const { return state_->is_slow(); }

bool Constraint::is_complete() const { return state_->is_complete(); }

std::exception_ptr Constraint::error() const { return state_->error(); }

}  // namespace unspool
