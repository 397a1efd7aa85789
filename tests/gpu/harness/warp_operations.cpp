// Shuffles and matrix instructions, with the register layouts of the PTX ISA.

#include <bit>

#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu::ptx {
namespace {

constexpr int kLanes = 32;

template <class Operands>
Operands& of_lane(void* const* all, int lane) {
  return *static_cast<Operands*>(all[lane]);
}

struct Shuffle {
  std::uint32_t word;
  int source;
  std::uint32_t result;
};

int own_lane() { return static_cast<int>(threadIdx.x % kLanes); }

struct MatrixLoad {
  uint4 row;
  std::uint32_t result[4];
};

// Each lane reads its row before the warp meets, so the instruction cannot stand in for a missing barrier.
template <bool kTransposed>
uint4 load(SharedAddress row) {
  MatrixLoad own{*reinterpret_cast<const uint4*>(resolve(row)), {}};
  harness::warp_operation(
      [](void* const* all) {
        std::uint16_t values[kLanes][8];
        for (int lane = 0; lane < kLanes; ++lane) std::memcpy(values[lane], &of_lane<MatrixLoad>(all, lane).row, 16);
        for (int lane = 0; lane < kLanes; ++lane) {
          for (int matrix = 0; matrix < 4; ++matrix) {
            const auto at = [&](int column) -> std::uint32_t {
              return kTransposed ? values[8 * matrix + column][lane / 4] : values[8 * matrix + lane / 4][column];
            };
            of_lane<MatrixLoad>(all, lane).result[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
          }
        }
      },
      &own);
  return {own.result[0], own.result[1], own.result[2], own.result[3]};
}

struct Product {
  float4 sum;
  uint4 a;
  uint2 b;
};

// Touches only the harness's own arrays, and checking them would take most of the tests' time.
template <class T>
__attribute__((no_sanitize("address", "undefined"))) void multiply(void* const* all) {
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto* each = static_cast<const Product*>(all[lane]);
    const std::uint32_t words[] = {each->a.x, each->a.y, each->a.z, each->a.w, each->b.x, each->b.y};
    const int k = lane % 4 * 2;
    for (int i = 0; i < 6; ++i) {
      const float2 pair = unpack<T>(words[i]);
      if (i < 4) {
        a[lane / 4 + i % 2 * 8][k + i / 2 * 8] = pair.x;
        a[lane / 4 + i % 2 * 8][k + i / 2 * 8 + 1] = pair.y;
      } else {
        b[k + i % 2 * 8][lane / 4] = pair.x;
        b[k + i % 2 * 8 + 1][lane / 4] = pair.y;
      }
    }
  }
  float dots[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) dots[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float4& sum = static_cast<Product*>(all[lane])->sum;
    const int row = lane / 4;
    const int column = lane % 4 * 2;
    sum = {sum.x + dots[row][column], sum.y + dots[row][column + 1], sum.z + dots[row + 8][column],
           sum.w + dots[row + 8][column + 1]};
  }
}

template <class Sum>
struct ProductOf {
  Four<Sum> sum;
  uint4 a;
  uint2 b;
};

int add_share(int sum, const ProductOf<int>& a, bool bottom, const ProductOf<int>& b) {
  return dot_bytes(bottom ? a.a.w : a.a.z, b.b.y, dot_bytes(bottom ? a.a.y : a.a.x, b.b.x, sum));
}

double add_share(double sum, const ProductOf<double>& a, bool bottom, const ProductOf<double>& b) {
  const uint2 own = bottom ? uint2{a.a.z, a.a.w} : uint2{a.a.x, a.a.y};
  return std::fma(std::bit_cast<double>(own), std::bit_cast<double>(b.b), sum);
}

/// Four lanes share each row of an operand, and lanes in the same place have the same values along K.
template <class Sum>
__attribute__((no_sanitize("address", "undefined"))) void multiply_shares(void* const* all) {
  for (int lane = 0; lane < kLanes; ++lane) {
    Four<Sum>& sum = static_cast<ProductOf<Sum>*>(all[lane])->sum;
    for (int share = 0; share < 4; ++share) {
      const auto& a = *static_cast<const ProductOf<Sum>*>(all[lane / 4 * 4 + share]);
      const auto& left = *static_cast<const ProductOf<Sum>*>(all[lane % 4 * 8 + share]);
      const auto& right = *static_cast<const ProductOf<Sum>*>(all[lane % 4 * 8 + 4 + share]);
      sum = {add_share(sum.x, a, false, left), add_share(sum.y, a, false, right), add_share(sum.z, a, true, left),
             add_share(sum.w, a, true, right)};
    }
  }
}

template <class Sum>
void run_shares(Four<Sum>& sum, uint4 a, uint2 b) {
  ProductOf<Sum> own{sum, a, b};
  harness::warp_operation(multiply_shares<Sum>, &own);
  sum = own.sum;
}

}  // namespace

void sync_warp() {
  harness::warp_operation([](void* const* /*all*/) {}, nullptr);
}

std::uint32_t shuffle(std::uint32_t word, int source) {
  Shuffle own{word, source, 0};
  harness::warp_operation(
      [](void* const* all) {
        for (int lane = 0; lane < kLanes; ++lane) {
          auto& each = of_lane<Shuffle>(all, lane);
          each.result = of_lane<Shuffle>(all, each.source).word;
        }
      },
      &own);
  return own.result;
}

std::uint32_t ballot(bool vote) {
  std::uint32_t own = vote ? 1 : 0;
  harness::warp_operation(
      [](void* const* all) {
        std::uint32_t votes = 0;
        for (int lane = 0; lane < kLanes; ++lane) votes |= of_lane<std::uint32_t>(all, lane) << lane;
        for (int lane = 0; lane < kLanes; ++lane) of_lane<std::uint32_t>(all, lane) = votes;
      },
      &own);
  return own;
}

std::uint32_t warp_max(std::uint32_t word) {
  harness::warp_operation(
      [](void* const* all) {
        std::uint32_t most = 0;
        for (int lane = 0; lane < kLanes; ++lane) most = std::max(most, of_lane<std::uint32_t>(all, lane));
        for (int lane = 0; lane < kLanes; ++lane) of_lane<std::uint32_t>(all, lane) = most;
      },
      &word);
  return word;
}

std::uint32_t match_byte(std::uint32_t word) {
  std::uint32_t own = word & 0xff;
  harness::warp_operation(
      [](void* const* all) {
        std::uint32_t lanes_with[256] = {};
        for (int lane = 0; lane < kLanes; ++lane) lanes_with[of_lane<std::uint32_t>(all, lane)] |= 1U << lane;
        for (int lane = 0; lane < kLanes; ++lane) {
          auto& each = of_lane<std::uint32_t>(all, lane);
          each = lanes_with[each];
        }
      },
      &own);
  return own;
}

std::uint32_t shuffle_xor(std::uint32_t word, int mask) { return shuffle(word, own_lane() ^ mask); }

std::uint32_t shuffle_up(std::uint32_t word, int distance) {
  return shuffle(word, own_lane() >= distance ? own_lane() - distance : own_lane());
}

uint4 load_matrices(SharedAddress row) { return load<false>(row); }
uint4 load_matrices_transposed(SharedAddress row) { return load<true>(row); }

template <class T>
void mma(float4& sum, uint4 a, uint2 b) {
  Product own{sum, a, b};
  harness::warp_operation(multiply<T>, &own);
  sum = own.sum;
}

void mma_bytes(Four<int>& sum, uint4 a, uint2 b) { run_shares<int>(sum, a, b); }
void mma_doubles(Four<double>& sum, uint4 a, uint2 b) { run_shares<double>(sum, a, b); }

template void mma<F16>(float4& sum, uint4 a, uint2 b);
template void mma<BF16>(float4& sum, uint4 a, uint2 b);

}  // namespace unspool::gpu::ptx
