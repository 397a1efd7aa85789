#include "request/grammar/automata/pattern.h"

#include <algorithm>

#include "request/grammar/automata/pattern_tree.h"

namespace unspool::grammar {
namespace {

/// Thompson's construction, from the end backwards, and then the subset construction.
class Nondeterministic {
 public:
  /// Any text may come before the pattern where `is_open_before`, and likewise after it.
  Nondeterministic(const PatternNode& pattern, bool is_open_before, bool is_open_after, Budget& budget)
      : budget_(budget), any_(all_but({})) {
    end_ = add({});
    if (is_open_after) rest_ = any_text(end_);
    start_ = build(pattern, is_open_after ? rest_ : end_);
    if (is_open_before) start_ = any_text(start_);
  }

  Automaton determinise() {
    marks_.resize(nodes_.size());
    // The first state alone has an empty key.
    const auto visit = [this](const Automaton::Key& key, const Automaton::AddEdge& add_edge) {
      return visit_state(key.empty() ? Automaton::Key{start_} : key, key.empty(), add_edge);
    };
    return Automaton::explore({}, visit, budget_);
  }

 private:
  using enum PatternNode::Kind;

  struct Node {
    /// kCharacter, kStart, kEnd, or kEither for one that reads nothing.
    PatternNode::Kind kind = kEither;
    std::vector<int> next = {};
    const Characters* characters = nullptr;
  };

  int add(Node node) {
    constexpr std::size_t kMostNodes = 100'000;
    if (nodes_.size() == kMostNodes) throw Unenforceable("it is too long once its repeats are written out");
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int any_text(int next) {
    const int loop = add({kEither, {next}});
    const int step = add({kCharacter, {loop}, &any_});
    nodes_[loop].next.push_back(step);
    return loop;
  }

  int build(const PatternNode& pattern, int next) {
    budget_.spend(4);
    switch (pattern.kind) {
      case kCharacter:
      case kStart:
      case kEnd: return add({pattern.kind, {next}, &pattern.characters});
      case kSequence:
        for (std::size_t i = pattern.children.size(); i-- > 0;) next = build(pattern.children[i], next);
        return next;
      case kEither: {
        Node fork;
        for (const PatternNode& child : pattern.children) fork.next.push_back(build(child, next));
        return add(std::move(fork));
      }
      case kRepeat: return build_repeat(pattern, next);
      case kAhead:
      case kNotAhead: break;
    }
    throw Unenforceable("lookahead is supported only at the start, after ^");
  }

  int build_repeat(const PatternNode& pattern, int next) {
    const PatternNode& item = pattern.children.front();
    int first = next;
    if (pattern.most) {
      for (int i = pattern.least; i < *pattern.most; ++i) first = add({kEither, {build(item, first), next}});
    } else {
      first = add({kEither, {next}});
      const int again = build(item, first);
      nodes_[first].next.push_back(again);
    }
    for (int i = 0; i < pattern.least; ++i) first = build(item, first);
    return first;
  }

  /// Marks all that can be reached without reading, and gives those of them that read.
  std::vector<int> close(std::vector<int> pending, bool at_start, bool at_end) {
    ++mark_;
    std::vector<int> readers;
    while (!pending.empty()) {
      const int index = pending.back();
      pending.pop_back();
      budget_.spend(1);
      if (std::exchange(marks_[index], mark_) == mark_) continue;
      const Node& node = nodes_[index];
      if (node.kind == kCharacter) {
        readers.push_back(index);
      } else if ((node.kind != kStart || at_start) && (node.kind != kEnd || at_end)) {
        pending.insert(pending.end(), node.next.begin(), node.next.end());
      }
    }
    return readers;
  }

  bool visit_state(const Automaton::Key& key, bool at_start, const Automaton::AddEdge& add_edge) {
    const std::vector<int> readers = close(key, at_start, false);
    if (rest_ >= 0 && marks_[rest_] == mark_) {
      add_edge({}, {rest_});
      return true;
    }
    std::vector<char32_t> cuts;
    for (const int reader : readers) {
      for (const auto& [first, last] : *nodes_[reader].characters) cuts.insert(cuts.end(), {first, last + 1});
    }
    const std::size_t ranges = cuts.size() / 2;
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
      budget_.spend(1 + ranges / 4);
      Automaton::Key to;
      for (const int reader : readers) {
        if (holds(*nodes_[reader].characters, cuts[i])) to.push_back(nodes_[reader].next.front());
      }
      std::ranges::sort(to);
      to.erase(std::unique(to.begin(), to.end()), to.end());
      if (!to.empty()) add_edge({cuts[i], cuts[i + 1] - 1}, to);
    }
    close(key, at_start, true);
    return marks_[end_] == mark_;
  }

  Budget& budget_;
  Characters any_;
  std::vector<Node> nodes_;
  int start_ = 0;
  int end_ = 0;
  /// Where any text may follow, if it may.
  int rest_ = -1;
  std::vector<int> marks_;
  int mark_ = 0;
};

/// Takes out the lookaheads that can only apply at the start of the text.
std::vector<PatternNode> take_lookaheads(PatternNode& root, Match match) {
  using enum PatternNode::Kind;
  std::vector<PatternNode> taken;
  if (root.children.size() > 1) return taken;
  bool is_anchored = match == Match::kWhole;
  for (PatternNode& item : root.children.front().children) {
    if (item.kind == kStart) {
      is_anchored = true;
    } else if (is_anchored && (item.kind == kAhead || item.kind == kNotAhead)) {
      taken.push_back(std::exchange(item, {}));
    } else {
      break;
    }
  }
  return taken;
}

}  // namespace

Automaton pattern_automaton(std::string_view pattern, Match match, Budget& budget) {
  budget.spend(pattern.size());
  PatternNode root = parse_pattern(pattern);
  const std::vector<PatternNode> lookaheads = take_lookaheads(root, match);
  const bool is_open = match == Match::kAnywhere;
  Automaton automaton = Nondeterministic(root, is_open, is_open, budget).determinise();
  for (const PatternNode& lookahead : lookaheads) {
    const Automaton ahead = Nondeterministic(lookahead.children.front(), false, true, budget).determinise();
    const bool is_wanted = lookahead.kind == PatternNode::Kind::kAhead;
    automaton = automaton.intersect(is_wanted ? ahead : ahead.complement(budget), budget);
  }
  // Each state needs a mask of its own, but a long chain of them takes too many passes.
  constexpr std::size_t kMostMinimised = 200;
  return automaton.states().size() <= kMostMinimised ? automaton.minimise(budget) : automaton;
}

}  // namespace unspool::grammar
