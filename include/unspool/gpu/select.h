#pragma once

// Compaction and runs of equal keys. Every result keeps the order of the input, and its length stays in device memory.
// An output needs room for what is written to it, and nothing after that is touched.
//
// select_flagged is precompiled for every type of 1, 2, 4 or 8 bytes that is aligned to its size; run_length_encode for
// integers; reduce_by_key for sums of 32-bit and 64-bit numbers by integer keys of those sizes. Include select.cuh for
// the rest, and for select_if.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/call.h"
#include "unspool/gpu/operators.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

template <class T, class Word>
inline constexpr bool kFits = sizeof(T) == sizeof(Word) && std::alignment_of_v<T> == std::alignment_of_v<Word>;

/// The first of Words that fits T, or else T.
template <class T, class... Words>
struct FirstFit {
  using Type = T;
};

template <class T, class Word, class... Rest>
struct FirstFit<T, Word, Rest...> {
  using Type = std::conditional_t<kFits<T, Word>, Word, typename FirstFit<T, Rest...>::Type>;
};

/// Types share a kernel where it only moves them, or compares or adds them as integers.
template <class T, bool kShares = std::is_integral_v<T>>
using KernelType =
    std::conditional_t<kShares, typename FirstFit<T, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>::Type,
                       T>;

/// In place of a predicate.
struct ByFlags {
  const std::uint8_t* flags;
};

/// In place of an operator: every value is 1, and they are added.
struct CountItems : Sum {};

template <class T, class Keep>
void compact(const char* name, const T* items, T* out, std::int64_t* out_count, std::int64_t count, Keep keep,
             const On& on);

template <class Key, class Value>
struct Runs {
  const Key* keys;
  const Value* values;
  Key* run_keys;
  Value* totals;
  std::int64_t* run_count;
  std::int64_t count;
};

template <class Key, class Value, class Combine>
void total_runs(const Runs<Key, Value>& runs, Combine combine, const On& on);

}  // namespace unspool::gpu::scanning

namespace unspool::gpu {

/// Copies the items whose flag is not 0. `out` is either `items` or apart from it.
template <class T>
void select_flagged(const T* items, const std::uint8_t* flags, T* out, std::int64_t* out_count, std::int64_t count,
                    On on = {}) {
  static_assert(std::is_trivially_copyable_v<T>);
  using Word = scanning::KernelType<T, true>;
  scanning::compact("select_flagged", reinterpret_cast<const Word*>(items), reinterpret_cast<Word*>(out), out_count,
                    count, scanning::ByFlags{flags}, on);
}

/// Writes the first key and the length of each run of neighbours that are equal by ==. No arrays overlap.
template <class Key>
void run_length_encode(const Key* keys, Key* run_keys, std::int64_t* lengths, std::int64_t* run_count,
                       std::int64_t count, On on = {}) {
  using Word = scanning::KernelType<Key>;
  scanning::total_runs<Word, std::int64_t>(
      {reinterpret_cast<const Word*>(keys), nullptr, reinterpret_cast<Word*>(run_keys), lengths, run_count, count},
      scanning::CountItems{}, on);
}

/// The same, with the combination of each run's values for its length. `combine` is as for a scan.
template <class Key, class Value, class Combine = Sum>
void reduce_by_key(const Key* keys, const Value* values, Key* run_keys, Value* totals, std::int64_t* run_count,
                   std::int64_t count, Combine combine = {}, On on = {}) {
  using Word = scanning::KernelType<Key>;
  using Number =
      scanning::KernelType<Value, std::is_integral_v<Value> && sizeof(Value) >= 4 && std::is_same_v<Combine, Sum>>;
  scanning::total_runs<Word, Number>(
      {reinterpret_cast<const Word*>(keys), reinterpret_cast<const Number*>(values), reinterpret_cast<Word*>(run_keys),
       reinterpret_cast<Number*>(totals), run_count, count},
      combine, on);
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
