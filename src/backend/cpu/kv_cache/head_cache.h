#pragma once

#include <algorithm>
#include <cstddef>

#include "base/arithmetic.h"

namespace unspool::cpu {

/// A multiple of every tier's panel width.
inline constexpr int kPageTokens = 32;

/// One KV head's part of every page of the KV cache. Both halves are panels, as in PackedMatrix, so that attention is
/// two ordinary products: keys are [token / panel, head_size, panel], and values are [head_size / panel, token, panel].
/// A latent is stored once, whole and laid out as values are.
struct HeadCache {
  float* in_first_page = nullptr;
  std::size_t page_floats = 0;
  int head_size = 0;
  int panel_width = 0;
  /// As in CacheLayer.
  int latent_size = 0;

  int padded_head_size() const { return round_up(head_size, panel_width); }
  int value_size() const { return latent_size > 0 ? latent_size : head_size; }
  /// How many values of each token the keys' half holds.
  int key_size() const { return latent_size > 0 ? 0 : head_size; }
  /// The size of this head's part of one page.
  std::size_t floats() const { return std::size_t{kPageTokens} * (key_size() + padded_head_size()); }
  float* keys(int page) const { return in_first_page + page_floats * page; }
  float* values(int page) const { return keys(page) + std::size_t{kPageTokens} * key_size(); }

  void store(int page, int token, const float* key, const float* value) const {
    const std::ptrdiff_t width = panel_width;
    float* key_column = keys(page) + token / width * width * key_size() + token % width;
    for (int i = 0; i < key_size(); ++i) key_column[i * width] = key[i];
    for (std::ptrdiff_t first = 0; first < head_size; first += width) {
      std::copy(value + first, value + std::min<std::ptrdiff_t>(first + width, head_size),
                values(page) + first * kPageTokens + token * width);
    }
  }

  /// Copies at least the first `tokens` tokens.
  void copy(int from, int to, int tokens) const {
    std::copy_n(keys(from), round_up(tokens, panel_width) * key_size(), keys(to));
    for (std::ptrdiff_t first = 0; first < head_size; first += panel_width) {
      std::copy_n(values(from) + first * kPageTokens, tokens * panel_width, values(to) + first * kPageTokens);
    }
  }
};

}  // namespace unspool::cpu
