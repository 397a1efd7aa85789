#include "unspool/gpu/ptx/hopper.cuh"

#include "base/quant/e4m3.h"
#include "unspool/error.h"

namespace unspool::gpu {

TensorMap map_tensor(const TensorShape& shape) {
  static_assert(sizeof shape <= sizeof(TensorMap));
  if ((reinterpret_cast<std::uintptr_t>(shape.data) | shape.strides[0] | shape.strides[1]) % 16 != 0) {
    throw Error("a tensor map is not aligned");
  }
  if (shape.box[0] > 256 || shape.box[1] > 256 || shape.box[0] * shape.value_bytes % 16 != 0) {
    throw Error("a tensor map has an impossible box");
  }
  TensorMap map{};
  std::memcpy(&map, &shape, sizeof shape);
  return map;
}

namespace ptx {
namespace {

struct Barrier {
  std::int32_t bytes;
  std::uint8_t arrivals;
  std::uint8_t pending;
  std::uint8_t parity;
};

Barrier& barrier_at(SharedAddress address) { return *reinterpret_cast<Barrier*>(resolve(address)); }

void update(SharedAddress address, int arrivals, int bytes) {
  Barrier& barrier = barrier_at(address);
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending > 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.arrivals;
  barrier.parity ^= 1;
}

SharedAddress swizzle(SharedAddress address) { return address ^ (address >> 7 & 7) << 4; }

/// Calls visit(shared, global, bytes) for each value of a box, with null for one beyond the tensor. Gives the box's
/// bytes.
template <class Visit>
int for_each_value(const TensorMap& map, int3 at, SharedAddress start, Visit visit) {
  TensorShape shape;
  std::memcpy(static_cast<void*>(&shape), &map, sizeof shape);
  if (start % (shape.swizzled ? 1024 : 128) != 0 || at.x * shape.value_bytes % 16 != 0) std::abort();
  SharedAddress address = start;
  for (std::int64_t y = at.y; y < at.y + shape.box[1]; ++y) {
    for (std::int64_t x = at.x; x < at.x + shape.box[0]; ++x, address += shape.value_bytes) {
      const bool real = x < shape.extents[0] && y < shape.extents[1] && at.z < shape.extents[2];
      char* data = static_cast<char*>(const_cast<void*>(shape.data));
      visit(resolve(shape.swizzled ? swizzle(address) : address),
            real ? data + x * shape.value_bytes + y * shape.strides[0] + at.z * shape.strides[1] : nullptr,
            shape.value_bytes);
    }
  }
  return static_cast<int>(address - start);
}

constexpr int kMostDepth = 32;

int depth_of(const HostProduct& product) { return product.type == HostProduct::Type::kE4M3 ? kMostDepth : 16; }

float value_of(HostProduct::Type type, std::uint16_t bits) {
  return type == HostProduct::Type::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
}

void read_line(const HostProduct& product, int operand, int line, float* values) {
  const auto start = static_cast<SharedAddress>(product.operands[operand] << 4);
  for (int k = 0; k < depth_of(product); ++k) {
    if (product.type == HostProduct::Type::kE4M3) {
      const bool is_short = (product.operands[operand] & kShortRows) != 0;
      const SharedAddress at = start + line * (is_short ? 64 : 128) + k;
      values[k] = quant::e4m3_value(*resolve(is_short ? at ^ (at >> 7 & 3) << 4 : swizzle(at)));
      continue;
    }
    const int offset = product.across[operand] ? line / 64 * 8192 + k * 128 + line % 64 * 2 : line * 128 + k * 2;
    values[k] = value_of(product.type, *reinterpret_cast<const std::uint16_t*>(resolve(swizzle(start + offset))));
  }
}

/// A row of the first operand from the lanes that hold it.
void read_registers(void* const* all, int row, float* values) {
  for (int k = 0; k < 16; ++k) {
    const HostProduct& lane = *static_cast<const HostProduct*>(all[row % 8 * 4 + k % 8 / 2]);
    const uint4 words = *lane.registers;
    const std::uint32_t word = k < 8 ? (row < 8 ? words.x : words.y) : (row < 8 ? words.z : words.w);
    values[k] = value_of(lane.type, static_cast<std::uint16_t>(word >> k % 2 * 16));
  }
}

// Touches only its own arrays and the lanes' sums, and checking them would take most of the tests' time.
__attribute__((no_sanitize("address", "undefined"))) void multiply(void* const* all) {
  const HostProduct& product = *static_cast<const HostProduct*>(all[0]);
  const int depth = depth_of(product);
  float rows[16][kMostDepth];
  for (int row = 0; row < 16; ++row) {
    if (product.registers != nullptr) {
      read_registers(all, row, rows[row]);
    } else {
      read_line(product, 0, static_cast<int>(threadIdx.x / 32 % 4) * 16 + row, rows[row]);
    }
  }
  for (int column = 0; column < 8 * product.pieces; ++column) {
    float values[kMostDepth];
    read_line(product, 1, column, values);
    for (int row = 0; row < 16; ++row) {
      float dot = 0;
      for (int k = 0; k < depth; ++k) dot += rows[row][k] * values[k];
      float4& piece = static_cast<HostProduct*>(all[row % 8 * 4 + column % 8 / 2])->sums[column / 8];
      float& sum = row < 8 ? (column % 2 == 0 ? piece.x : piece.y) : (column % 2 == 0 ? piece.z : piece.w);
      sum = (product.accumulate ? sum : 0) + dot;
    }
  }
}

/// Adds the product of two lines of 32 bytes.
int add_lines(int sum, std::uint64_t a, int row, std::uint64_t b, int column) {
  const auto word = [](std::uint64_t operand, int line, int at) {
    return *reinterpret_cast<const std::uint32_t*>(
        resolve(swizzle(static_cast<SharedAddress>(operand << 4) + line * 128 + at)));
  };
  for (int at = 0; at < 32; at += 4) sum = dot_bytes(word(a, row, at), word(b, column, at), sum);
  return sum;
}

}  // namespace

void init_barrier(SharedAddress barrier, int arrivals) {
  barrier_at(barrier) = {0, static_cast<std::uint8_t>(arrivals), static_cast<std::uint8_t>(arrivals), 0};
}

void arrive_and_expect(SharedAddress barrier, int bytes) { update(barrier, 1, bytes); }

void arrive_at(SharedAddress barrier, int rank) {
  if (rank != 0) std::abort();
  update(barrier, 1, 0);
}

void await_phase(SharedAddress barrier, int parity) {
  if (barrier_at(barrier).parity == parity) harness::wait_until([=] { return barrier_at(barrier).parity != parity; });
}

void load_box(SharedAddress to, const TensorMap& map, int3 at, SharedAddress barrier) {
  update(barrier, 0, -for_each_value(map, at, to, [](char* shared, const char* global, int bytes) {
           global != nullptr ? std::memcpy(shared, global, bytes) : std::memset(shared, 0, bytes);
         }));
}

void store_box(const TensorMap& map, int3 at, SharedAddress from) {
  for_each_value(map, at, from, [](const char* shared, char* global, int bytes) {
    if (global != nullptr) std::memcpy(global, shared, bytes);
  });
}

std::uint32_t pack_e4m3(float4 values) { return quant::e4m3_codes(values.x, values.y, values.z, values.w); }

void run_product(HostProduct product) { harness::warp_operation(multiply, &product); }

void run_byte_product(Four<int>* sums, int pieces, std::uint64_t a, std::uint64_t b, bool accumulate) {
  const auto row = static_cast<int>(threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4);
  for (int piece = 0; piece < pieces; ++piece) {
    const int column = 8 * piece + static_cast<int>(threadIdx.x % 4) * 2;
    const Four<int> sum = accumulate ? sums[piece] : Four<int>{};
    sums[piece] = {add_lines(sum.x, a, row, b, column), add_lines(sum.y, a, row, b, column + 1),
                   add_lines(sum.z, a, row + 8, b, column), add_lines(sum.w, a, row + 8, b, column + 1)};
  }
}

}  // namespace ptx
}  // namespace unspool::gpu
