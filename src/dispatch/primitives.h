#pragma once

// The precompiled primitives, for types that are known only at run time. Each throws InputError for a type that it has
// no kernel for.

#include <complex>
#include <cstdint>

#include "dispatch/kernels.h"
#include "dispatch/type.h"
#include "unspool/gpu/gemm.h"

namespace unspool::dispatch {

/// Packed rows, each of which is worked on alone.
struct Rows {
  std::int64_t rows;
  std::int64_t columns;

  std::int64_t items() const { return rows * columns; }
};

void sort(const gpu::SortArrays& arrays, Rows shape, bool descending, gpu::On on);

/// Writes the columns that would sort each row.
void argsort(Type type, const void* keys, std::int64_t* indices, Rows shape, bool descending, gpu::On on);

enum class Combine : std::uint8_t { kSum, kMin, kMax };

struct Scan {
  Type type;
  const void* items;
  void* out;
  Rows shape;
  Combine combine;
  /// Each row then starts with the identity of `combine`.
  bool exclusive;
};

void scan(const Scan& job, gpu::On on);

/// As gpu::Gemm. The caller sees to it that the type of the sums can hold alpha and beta.
struct Gemm {
  Type type;
  Type out_type;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  gpu::GemmInput<void> a;
  gpu::GemmInput<void> b;
  gpu::GemmOutput<void> c;
  std::complex<double> alpha;
  std::complex<double> beta;
  std::int64_t batches;
};

void gemm(const Gemm& job, gpu::On on);

struct Sample {
  Type type;
  const void* logits;
  gpu::LogitShape shape;
  SettingColumns settings;
  gpu::Sampled sampled;
};

void sample(const Sample& job, gpu::On on);

}  // namespace unspool::dispatch
