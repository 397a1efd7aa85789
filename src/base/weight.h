#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/mapped_file.h"

namespace unspool {

/// Values drawn uniformly from [centre - spread, centre + spread], for timing a shape without its checkpoint.
struct RandomFill {
  std::uint64_t seed = 0;
  float centre = 0;
  float spread = 0;
};

/// 32 consecutive values of a row in MXFP4. A code is a sign bit over an index into kMagnitudes, and the value is that
/// times 2^(exponent - 127).
struct Mxfp4Block {
  static constexpr int kValues = 32;
  static constexpr std::array<float, 8> kMagnitudes = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

  /// Two to a byte, the first in the low half.
  std::array<std::uint8_t, kValues / 2> codes;
  std::uint8_t exponent;
};

/// Bytes in a file.
struct FilePlace {
  std::shared_ptr<const MappedFile> file;
  std::size_t offset = 0;
};

/// A lazy view of a matrix. A vector is a matrix of one column, so that a bias can be cut and joined like its weight.
/// Copies are cheap and share their identity; nothing is read until a back end calls read_rows().
class Weight {
 public:
  struct Layout {
    std::string name;
    DType type = DType::kF32;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
  };

  /// Row-major data at `offset` in a file, with any alignment.
  static Weight mapped(Layout layout, std::shared_ptr<const MappedFile> file, std::size_t offset);
  /// Row-major values, rounded to the layout's type.
  static Weight from_values(Layout layout, std::span<const float> values);
  static Weight random(Layout layout, RandomFill fill);
  /// Row-major blocks, whose codes and exponents are stored apart. The layout's type is what read_rows() can give
  /// without loss, bf16. Its columns are whole blocks.
  static Weight mxfp4(Layout layout, const FilePlace& codes, const FilePlace& exponents);
  /// The same from memory, and with random codes of about the fill's spread.
  static Weight mxfp4(Layout layout, std::vector<Mxfp4Block> blocks);
  static Weight random_mxfp4(Layout layout, RandomFill fill);
  /// The parts' rows, one part after another. Parts of different types give f32.
  static Weight concatenate(std::span<const Weight> parts);

  /// Only for consecutive rows of one stored matrix of floats.
  Weight transposed() const;
  Weight slice_rows(std::int64_t first, std::int64_t count) const;
  /// Row i of the result is row order[i] of this weight.
  Weight gather_rows(std::span<const std::int64_t> order) const;

  const std::string& name() const;
  DType type() const;
  std::int64_t rows() const;
  std::int64_t columns() const;
  /// Equal for copies of one view: a back end stores tied weights once by this key.
  const void* identity() const { return view_.get(); }
  /// Whether both are whole views of the same stored numbers, as the tied tensors of a PyTorch file are.
  bool is_alias_of(const Weight& other) const;
  /// Set where every row is random. A back end may then make such values itself instead of reading them.
  std::optional<RandomFill> random_fill() const;
  /// Whether every row is stored in MXFP4. A back end then keeps it at that size.
  bool is_mxfp4() const;

  /// Writes `count` whole rows densely to `to`. Safe to call from several threads.
  void read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const;
  /// The same for a weight in MXFP4, as it is stored.
  void read_blocks(std::int64_t first, std::int64_t count, Mxfp4Block* to) const;
  std::vector<float> to_floats() const;
  /// Gives back the mapped pages that reading made resident.
  void drop_pages() const;

 private:
  struct View;
  explicit Weight(std::shared_ptr<const View> view) : view_(std::move(view)) {}

  std::shared_ptr<const View> view_;
};

}  // namespace unspool
