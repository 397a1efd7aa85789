// Turns experts from the CPU's layout in host memory into the device's.

#include "backend/cuda/kernels/experts/fetch.h"
#include "backend/cuda/kernels/pack_source.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/quantised/tile_fields.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * gpu::kWarpSize;
constexpr int kRows = HostPanels::kOutputsAtOnce;
constexpr int kPanel = PackedMatrix::kPanelRows;
/// Of cpu/weights/code_layout.h.
constexpr int kRunDepth = 16;

/// Neighbouring blocks take different experts, so that the bus stays busy while some are read from the device.
__device__ int own_expert(const FetchParams& p) { return static_cast<int>(blockIdx.x) % p.stack.count(); }
__device__ int own_piece(const FetchParams& p) { return static_cast<int>(blockIdx.x) / p.stack.count(); }

__device__ const char* own_matrix(const FetchParams& p) {
  const std::int64_t offset = p.offsets[own_expert(p)];
  return offset < p.copy_end ? p.copy + (offset - p.copy_start) : p.memory + offset;
}

/// A block's part of one expert: one chunk of the depth, for kRows outputs.
class Piece {
 public:
  __device__ __forceinline__ explicit Piece(const FetchParams& p)
      : panels_(p.panels),
        index_(own_piece(p) % p.panels.chunks),
        first_row_(own_piece(p) / p.panels.chunks * kRows),
        chunk_(index_ + 1 < p.panels.chunks ? HostPanels::Chunk(p.panels.whole) : HostPanels::Chunk(p.panels.last)),
        words_(reinterpret_cast<std::uint32_t*>(ptx::shared_memory())) {}

  __device__ int first_row() const { return first_row_; }
  __device__ int first_column() const { return index_ * panels_.chunk_depth; }
  __device__ int depth() const { return min(panels_.chunk_depth, panels_.depth - first_column()); }
  __device__ int codes_at() const { return chunk_.codes_at; }
  __device__ int groups_at() const { return chunk_.groups_at; }
  __device__ bool has(int row, int column) const { return first_row_ + row < panels_.outputs && column < depth(); }

  /// Copies it to shared memory, where its panels follow each other.
  __device__ __forceinline__ void load(const char* matrix) const {
    // A CPU without SIMD has vectors of one word.
    lanes() % 4 == 0 ? load_as<uint4>(matrix) : load_as<std::uint32_t>(matrix);
    __syncthreads();
  }

  /// Where an output lies.
  struct Seat {
    const std::uint32_t* panel;
    int half;
    int lane;
  };

  __device__ __forceinline__ Seat seat_of(int row) const {
    const int within = row % panels_.panel_width;
    const std::uint32_t* panel = row_of(words_, row / panels_.panel_width, chunk_.vectors * lanes());
    if (panels_.gated) return {panel, within % 2, within / 2};
    return within < lanes() ? Seat{panel, 0, within} : Seat{panel, 1, within - lanes()};
  }

  __device__ __forceinline__ std::uint32_t word(const Seat& seat, int vector) const {
    return row_of(seat.panel, vector, lanes())[seat.lane];
  }

  /// Where a value lies in a panel that is stored as [depth][panel_width].
  __device__ __forceinline__ int place(const Seat& seat, int column) const {
    const bool is_paired = panels_.values == HostPanels::Values::kBF16;
    return column * panels_.panel_width + (is_paired ? seat.lane * 2 + seat.half : seat.half * lanes() + seat.lane);
  }

  __device__ int lanes() const { return panels_.panel_width / 2; }

 private:
  template <class Unit>
  __device__ __forceinline__ void load_as(const char* matrix) const {
    constexpr int kInFlight = 4;
    const int vector_size = lanes() * 4 / static_cast<int>(sizeof(Unit));
    const int size = chunk_.vectors * vector_size;
    const int stride = ((panels_.chunks - 1) * panels_.whole.vectors + panels_.last.vectors) * vector_size;
    const int total = size * divide_up(max(0, min(kRows, panels_.outputs - first_row_)), panels_.panel_width);
    const Unit* from = row_of(reinterpret_cast<const Unit*>(matrix), first_row_ / panels_.panel_width, stride) +
                       index_ * panels_.whole.vectors * vector_size;
#pragma unroll 1
    for (int first = gpu::thread_index(); first < total; first += kInFlight * kThreads) {
      Unit loaded[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int at = first + i * kThreads;
        if (at < total) loaded[i] = row_of(from, at / size, stride)[at % size];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < total) reinterpret_cast<Unit*>(words_)[first + i * kThreads] = loaded[i];
      }
    }
  }

  const HostPanels& panels_;
  int index_;
  int first_row_;
  HostPanels::Chunk chunk_;
  std::uint32_t* words_;
};

__device__ bool is_unused(const FetchParams& p) {
  return p.first_rows != nullptr && p.first_rows[own_expert(p)] == p.first_rows[own_expert(p) + 1];
}

__device__ __forceinline__ float float_at(const FetchParams& p, const Piece& piece, int row, int column) {
  if (!piece.has(row, column)) return 0;
  const Piece::Seat seat = piece.seat_of(row);
  const int at = piece.place(seat, column);
  if (p.panels.values == HostPanels::Values::kF32) return __uint_as_float(seat.panel[at]);
  const std::uint32_t bits = seat.panel[at / 2] >> at % 2 * 16 & 0xffff;
  return p.panels.values == HostPanels::Values::kF16 ? ptx::unpack<gpu::F16>(bits).x : ptx::unpack<gpu::BF16>(bits).x;
}

/// Fetches a stack of floats, and rounds them to T.
///
/// A block copies a Piece to shared memory in long runs. After one barrier a thread makes eight values
/// of a row at a time. The bus to the host is the limit.
template <class T>
__global__ void __launch_bounds__(kThreads) fetch_floats_kernel(FetchParams p) {
  ptx::await_predecessor();
  if (is_unused(p)) return;
  const Piece piece(p);
  piece.load(own_matrix(p));
  const int first_row = own_expert(p) * p.stack.rows_each + piece.first_row();
  const int row = gpu::lane_index();
#pragma unroll 1
  for (int column = gpu::warp_index() * 8; column < padded(piece.depth()); column += kWarps * 8) {
    T* to = packed_chunk<T>(p.stack.all, first_row + row, (piece.first_column() + column) / 8);
#pragma unroll 1
    for (int i = 0; i < 8; i += 2) {
      store_checked(to + i, float_at(p, piece, row, column + i), float_at(p, piece, row, column + i + 1), p.overflowed);
    }
  }
}

/// The word of an output's group or block, among those that start at this vector.
__device__ __forceinline__ std::uint32_t level_word(const Piece& piece, int row, int vector, int bits, int index) {
  if (bits == 0) return 0;
  const Piece::Seat seat = piece.seat_of(row);
  const int at = (2 * index + seat.half) * bits;
  const std::uint64_t both = piece.word(seat, vector + at / 32) | std::uint64_t{piece.word(seat, vector + at / 32 + 1)}
                                                                      << 32;
  return static_cast<std::uint32_t>(both >> at % 32 & ((std::uint64_t{1} << bits) - 1));
}

/// An output's codes from a column on that is a multiple of 4, one in each byte.
__device__ __forceinline__ std::uint32_t four_codes(const TileLayout& layout, const Piece& piece, int row, int column) {
  const Piece::Seat seat = piece.seat_of(row);
  const int count = min(4, piece.depth() - column);
  std::uint32_t codes = 0;
  if (layout.kind == CodeKind::kE4M3) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(row_of(seat.panel, piece.codes_at(), piece.lanes()));
#pragma unroll 1
    for (int i = 0; i < count; ++i) codes |= std::uint32_t{bytes[piece.place(seat, column + i)]} << 8 * i;
    return codes;
  }
  const int bits = layout.code_bits;
  const int run = piece.codes_at() + column / kRunDepth * bits;
  const int operand = column % kRunDepth / 4 * 2 + seat.half;
  const auto take = [&](int vector, int from, int size) {
    return piece.word(seat, run + vector) >> from & ((1U << size) - 1) * kEachByte;
  };
  if (operand < bits) codes = take(operand, 0, bits);
  // The other operands follow each other through the high bits.
  const int spare = 8 - bits;
#pragma unroll 1
  for (int done = 0; operand >= bits && done < bits;) {
    const int at = (operand - bits) * bits + done;
    const int size = min(spare - at % spare, bits - done);
    codes |= take(at / spare, bits + at % spare, size) << done;
    done += size;
  }
  return codes & 0xffffffffU >> (32 - 8 * count);
}

struct CodesParams : FetchParams {
  FieldRules rules;
  /// Where the warps' TileFields start in shared memory.
  int fields_at;
};

__device__ __forceinline__ void gather_fields(const CodesParams& p, const Piece& piece, int first_row, int first_column,
                                              TileFields& tile) {
  const int lane = gpu::lane_index();
#pragma unroll 1
  for (int row = lane / 16; row < kPanel; row += 2) {
    const int column = first_column + lane % 16 * 4;
    reinterpret_cast<std::uint32_t*>(tile.codes[row])[lane % 16] =
        piece.has(first_row + row, column) ? four_codes(p.stack.all.tiles, piece, first_row + row, column) : 0;
  }
  const int group_columns = kPadding / p.rules.groups_in_tile;
#pragma unroll 1
  for (int row = lane / 4; row < kPanel; row += 8) {
    const int group = first_column / group_columns + lane % 4;
    tile.groups[row][lane % 4] =
        piece.has(first_row + row, group * group_columns)
            ? level_word(piece, first_row + row, piece.groups_at(), p.rules.group.bits(), group)
            : 0;
  }
  if (lane >= kPanel) return;
  const int block = first_column >> p.panels.block_shift;
  tile.blocks[lane] =
      piece.has(first_row + lane, 0) ? level_word(piece, first_row + lane, 0, p.rules.block.bits(), block) : 0;
}

/// Fetches a stack of quantised weights, whose fields change only their places.
///
/// A block copies a Piece to shared memory in long runs. After one barrier a warp takes one tile at a
/// time: it gathers the tile's fields, and writes them after a warp barrier. The bus to the host is the limit.
__global__ void __launch_bounds__(kThreads) fetch_codes_kernel(CodesParams p) {
  ptx::await_predecessor();
  if (is_unused(p)) return;
  const Piece piece(p);
  piece.load(own_matrix(p));
  TileFields& tile = reinterpret_cast<TileFields*>(ptx::shared_memory() + p.fields_at)[gpu::warp_index()];
#pragma unroll 1
  for (int index = gpu::warp_index(); index < kRows / kPanel * divide_up(piece.depth(), kPadding); index += kWarps) {
    const int row = index % (kRows / kPanel) * kPanel;
    const int column = index / (kRows / kPanel) * kPadding;
    gather_fields(p, piece, row, column, tile);
    ptx::sync_warp();
    const int panel = (own_expert(p) * p.stack.rows_each + piece.first_row() + row) / kPanel;
    const int step = (piece.first_column() + column) / kPadding;
    store_tile(p.stack.all, p.rules, tile, panel, step);
    store_tail(p.stack.all, tile, panel, step);
    ptx::sync_warp();
  }
}

}  // namespace

void fetch_stack(const gpu::Queue& queue, Precision precision, const FetchParams& params) {
  const HostPanels& panels = params.panels;
  const dim3 blocks(params.stack.rows_each / kRows * panels.chunks * params.stack.count());
  const int piece_bytes = panels.whole.vectors * kRows / 2 * static_cast<int>(sizeof(std::uint32_t));
  if (params.stack.all.is_quantised()) {
    const CodesParams all{params, FieldRules::of(params.stack.all.tiles, precision, params.overflowed), piece_bytes};
    const int shared_bytes = piece_bytes + kWarps * static_cast<int>(sizeof(TileFields));
    return gpu::launch("fetch_codes", fetch_codes_kernel, {blocks, kThreads, shared_bytes}, queue, all);
  }
  with_type(precision.stored, [&](auto type) {
    gpu::launch("fetch_floats", fetch_floats_kernel<decltype(type)>, {blocks, kThreads, piece_bytes}, queue, params);
  });
}

}  // namespace unspool::cuda
