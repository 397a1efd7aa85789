#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/mapped_file.h"
#include "base/quant/code_row.h"

namespace unspool {

/// Values drawn uniformly from [centre - spread, centre + spread], for timing a shape without its checkpoint.
struct RandomFill {
  std::uint64_t seed = 0;
  float centre = 0;
  float spread = 0;
};

/// Some bytes of a file, which this keeps mapped.
struct FilePart {
  std::shared_ptr<const MappedFile> file;
  std::span<const std::byte> bytes;
};

/// Where a tensor starts in a file.
struct FilePlace {
  std::shared_ptr<const MappedFile> file;
  std::size_t offset = 0;

  /// Throws InputError, with the tensor's name, where the file ends sooner.
  FilePart part(std::size_t size, const std::string& name) const;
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
  /// Rows in a quantised format. The layout's type is the one that the checkpoint is meant to be computed in.
  static Weight quantised(Layout layout, quant::WeightFormat format, std::shared_ptr<const quant::CodeSource> source);
  /// With random codes, centred on 0 and of about the fill's spread.
  static Weight random(Layout layout, RandomFill fill, quant::WeightFormat format);
  /// The parts' rows, one part after another. Parts of different types give f32. Each row keeps its format.
  static Weight concatenate(std::span<const Weight> parts);

  /// Only for consecutive rows of one stored matrix. Quantised rows become floats, and are read for that at once.
  Weight transposed() const;
  Weight slice_rows(std::int64_t first, std::int64_t count) const;
  /// Row i of the result is row order[i] of this weight.
  Weight gather_rows(std::span<const std::int64_t> order) const;

  /// The same values as a weight of floats, for where a format cannot be kept.
  Weight widened() const;
  /// For a whole quantised matrix whose code i belongs to column order[i], as in GPTQ. The result has the true columns,
  /// and so is widened, but a product can reorder its input and take in_code_order().
  Weight reordered(std::vector<std::int32_t> order) const;
  /// That order, if all rows have the same. Otherwise empty.
  std::span<const std::int32_t> code_order() const;
  /// For a weight that has one: column i of the result, which has its format again, is column code_order()[i].
  Weight in_code_order() const;

  const std::string& name() const;
  DType type() const;
  std::int64_t rows() const;
  std::int64_t columns() const;
  /// Equal for copies of one view: a back end stores tied weights once by this key.
  const void* identity() const { return view_.get(); }
  /// Whether both are whole views of the same stored numbers, as the tied tensors of a PyTorch file are.
  bool is_alias_of(const Weight& other) const;
  /// Set where every row is random floats. A back end may then make such values itself instead of reading them.
  std::optional<RandomFill> random_fill() const;
  /// Set where every row is in this format. A back end then keeps it so.
  std::optional<quant::WeightFormat> format() const;
  /// The bits a weight in the checkpoint, where its decoder, widened() or transposed() made them more. Otherwise 0.
  double widened_from() const;
  /// The longest runs of rows that are in one format, or all floats. Most weights are their own only part.
  std::vector<Weight> parts() const;

  /// Writes the values of `count` whole rows densely to `to`, whatever their format. Safe to call from several threads.
  void read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const;
  /// The same for a weight that has a format(), in a quant::CodeRowLayout.
  void read_codes(std::int64_t first, std::int64_t count, void* to) const;
  std::vector<float> to_floats() const;
  /// Gives back the mapped pages that reading made resident.
  void drop_pages() const;

 private:
  struct View;
  explicit Weight(std::shared_ptr<const View> view) : view_(std::move(view)) {}

  std::shared_ptr<const View> view_;
};

}  // namespace unspool
