#include "request/grammar/automata/automaton.h"

#include <algorithm>
#include <map>

#include "base/utf8.h"

namespace unspool::grammar {
namespace {

constexpr std::size_t kMostStates = 8192;
constexpr CharacterRange kSurrogates{0xD800, 0xDFFF};

/// Calls `use` with the parts of the range that are not surrogates.
template <class Use>
void around_surrogates(CharacterRange range, Use use) {
  if (range.first < kSurrogates.first) use({range.first, std::min<char32_t>(range.last, kSurrogates.first - 1)});
  if (range.last > kSurrogates.last) use({std::max<char32_t>(range.first, kSurrogates.last + 1), range.last});
}

void append_edge(std::vector<Automaton::Edge>& edges, CharacterRange range, int to) {
  if (!edges.empty() && edges.back().to == to && edges.back().characters.last + 1 == range.first) {
    edges.back().characters.last = range.last;
  } else {
    edges.push_back({range, to});
  }
}

}  // namespace

Characters tidy(Characters characters) {
  std::ranges::sort(characters, {}, &CharacterRange::first);
  Characters merged;
  for (const CharacterRange& range : characters) {
    if (!merged.empty() && range.first <= merged.back().last + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  Characters result;
  for (const CharacterRange& range : merged) {
    around_surrogates(range, [&](CharacterRange part) { result.push_back(part); });
  }
  return result;
}

Characters all_but(const Characters& characters) {
  Characters rest;
  char32_t next = 0;
  for (const CharacterRange& range : tidy(characters)) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return tidy(std::move(rest));
}

bool holds(const Characters& characters, char32_t code) {
  return std::ranges::any_of(characters, [&](CharacterRange each) { return each.first <= code && code <= each.last; });
}

std::u32string characters_of(std::string_view utf8) {
  std::u32string codes;
  while (!utf8.empty()) {
    const text::Character next = text::first_character(utf8);
    codes += next.code;
    utf8.remove_prefix(next.size);
  }
  return codes;
}

Automaton Automaton::explore(const Key& start, const std::function<bool(const Key&, const AddEdge&)>& visit,
                             Budget& budget) {
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&numbers.begin()->first};
  State state;
  const AddEdge add = [&](CharacterRange range, const Key& to) {
    budget.spend(8 + to.size());
    const auto [entry, is_new] = numbers.try_emplace(to, static_cast<int>(keys.size()));
    if (is_new) keys.push_back(&entry->first);
    if (keys.size() > kMostStates) throw Unenforceable(fmt::format("it needs more than {} states", kMostStates));
    const int number = entry->second;
    around_surrogates(range, [&](CharacterRange part) { append_edge(state.edges, part, number); });
  };
  Automaton automaton;
  while (automaton.states_.size() < keys.size()) {
    state.is_end = visit(*keys[automaton.states_.size()], add);
    automaton.states_.push_back(std::exchange(state, {}));
  }
  automaton.drop_dead_states();
  return automaton;
}

void Automaton::drop_dead_states() {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> pending;
  for (int i = 0; i < std::ssize(states_); ++i) {
    for (const Edge& edge : states_[i].edges) sources[edge.to].push_back(i);
    if (states_[i].is_end) pending.push_back(i);
  }
  std::vector<bool> lives(states_.size());
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (lives[state]) continue;
    lives[state] = true;
    pending.insert(pending.end(), sources[state].begin(), sources[state].end());
  }
  std::vector<int> numbers(states_.size());
  std::vector<State> kept;
  for (std::size_t i = 0; i < states_.size(); ++i) {
    numbers[i] = static_cast<int>(kept.size());
    if (lives[i]) kept.push_back(std::move(states_[i]));
  }
  for (State& state : kept) {
    std::erase_if(state.edges, [&](const Edge& edge) { return !lives[edge.to]; });
    for (Edge& edge : state.edges) edge.to = numbers[edge.to];
  }
  states_ = std::move(kept);
}

Automaton Automaton::anything() {
  Automaton automaton;
  State& state = automaton.states_.emplace_back();
  state.is_end = true;
  for (const CharacterRange& range : all_but({})) state.edges.push_back({range, 0});
  return automaton;
}

Automaton Automaton::of_length(int least, std::optional<int> most, Budget& budget) {
  const auto visit = [&](const Key& key, const AddEdge& add) {
    const int length = key[0];
    if (!most || length < *most) add({}, {most || length < least ? length + 1 : length});
    return length >= least;
  };
  return explore({0}, visit, budget);
}

Automaton Automaton::one_of(std::span<const std::string> strings, Budget& budget) {
  std::vector<std::u32string> sorted;
  sorted.reserve(strings.size());
  for (const std::string& each : strings) sorted.push_back(characters_of(each));
  std::ranges::sort(sorted);
  // A state is a run of the strings, and how many characters they share.
  const auto visit = [&](const Key& key, const AddEdge& add) {
    const auto shared = static_cast<std::size_t>(key[2]);
    int next = key[0];
    while (next < key[1] && sorted[next].size() == shared) ++next;
    const bool is_end = next > key[0];
    while (next < key[1]) {
      const int first = next;
      const char32_t code = sorted[first][shared];
      while (next < key[1] && sorted[next][shared] == code) ++next;
      add({code, code}, {first, next, key[2] + 1});
    }
    return is_end;
  };
  return explore({0, static_cast<int>(sorted.size()), 0}, visit, budget);
}

Automaton Automaton::without(std::span<const std::string> parts, Budget& budget) {
  const PartFinder finder(parts);
  const auto visit = [&](const Key& key, const AddEdge& add) {
    if (finder.found(key)) return false;
    finder.add_edges(key, add);
    return true;
  };
  return explore({}, visit, budget);
}

Automaton Automaton::intersect(const Automaton& other, Budget& budget) const {
  if (empty() || other.empty()) return {};
  const auto visit = [&](const Key& key, const AddEdge& add) {
    const State& left = states_[key[0]];
    const State& right = other.states_[key[1]];
    budget.spend(left.edges.size() + right.edges.size());
    auto one = left.edges.begin();
    auto two = right.edges.begin();
    while (one != left.edges.end() && two != right.edges.end()) {
      const CharacterRange both{std::max(one->characters.first, two->characters.first),
                                std::min(one->characters.last, two->characters.last)};
      if (both.first <= both.last) add(both, {one->to, two->to});
      ++(one->characters.last < two->characters.last ? one : two);
    }
    return left.is_end && right.is_end;
  };
  return explore({0, 0}, visit, budget);
}

Automaton Automaton::complement(Budget& budget) const {
  if (empty()) return anything();
  // The empty key is for text that has left this automaton.
  const auto visit = [&](const Key& key, const AddEdge& add) {
    const State outside;
    const State& state = key.empty() ? outside : states_[key[0]];
    char32_t next = 0;
    for (const Edge& edge : state.edges) {
      if (edge.characters.first > next) add({next, edge.characters.first - 1}, {});
      add(edge.characters, {edge.to});
      next = edge.characters.last + 1;
    }
    if (next <= kLastCharacter) add({next, kLastCharacter}, {});
    return !state.is_end;
  };
  return explore({0}, visit, budget);
}

Automaton Automaton::minimise(Budget& budget) const {
  std::vector<int> classes(states_.size());
  Automaton smaller;
  for (std::size_t count = 0;; count = smaller.states_.size()) {
    smaller = {};
    std::map<Key, int> numbers;
    std::vector<int> refined;
    refined.reserve(states_.size());
    for (const State& state : states_) {
      budget.spend(8 + state.edges.size());
      State merged{.is_end = state.is_end};
      for (const Edge& edge : state.edges) append_edge(merged.edges, edge.characters, classes[edge.to]);
      Key key{classes[refined.size()], state.is_end ? 1 : 0};
      for (const auto& [range, to] : merged.edges) {
        key.insert(key.end(), {static_cast<int>(range.first), static_cast<int>(range.last), to});
      }
      const auto [entry, is_new] = numbers.try_emplace(std::move(key), static_cast<int>(numbers.size()));
      if (is_new) smaller.states_.push_back(std::move(merged));
      refined.push_back(entry->second);
    }
    if (smaller.states_.size() == count) return smaller;
    classes = std::move(refined);
  }
}

bool Automaton::matches(std::string_view utf8) const {
  if (empty()) return false;
  const State* state = &states_.front();
  for (const char32_t code : characters_of(utf8)) {
    const auto edge =
        std::ranges::lower_bound(state->edges, code, {}, [](const Edge& each) { return each.characters.last; });
    if (edge == state->edges.end() || edge->characters.first > code) return false;
    state = &states_[edge->to];
  }
  return state->is_end;
}

PartFinder::PartFinder(std::span<const std::string> parts) {
  for (const std::string& part : parts) alphabet_ += parts_.emplace_back(characters_of(part));
  std::ranges::sort(alphabet_);
  alphabet_.erase(std::unique(alphabet_.begin(), alphabet_.end()), alphabet_.end());
}

std::optional<std::size_t> PartFinder::found(const Automaton::Key& state) const {
  const std::u32string tail(state.begin(), state.end());
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].empty() && tail.ends_with(parts_[i])) return i;
  }
  return std::nullopt;
}

void PartFinder::add_edges(const Automaton::Key& state, const Automaton::AddEdge& add) const {
  char32_t next = 0;
  for (const char32_t code : alphabet_) {
    if (code > next) add({next, code - 1}, {});
    std::u32string tail(state.begin(), state.end());
    tail += code;
    const auto is_started = [&](const std::u32string& part) { return part.starts_with(tail); };
    while (std::ranges::none_of(parts_, is_started)) tail.erase(0, 1);
    add({code, code}, Automaton::Key(tail.begin(), tail.end()));
    next = code + 1;
  }
  if (next <= kLastCharacter) add({next, kLastCharacter}, {});
}

}  // namespace unspool::grammar
