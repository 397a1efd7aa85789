#include "checkpoint/weight_files.h"

#include <utility>

#include "base/fail.h"
#include "checkpoint/quantised/matrix_tensors.h"

namespace unspool {
namespace {

/// Lazy wherever the file holds the numbers as a back end reads them.
Weight weight_of(const MappedTensor& mapped, Weight::Layout layout) {
  const StoredTensor& tensor = mapped.stored;
  const bool as_stored = !tensor.storage.is_compressed && std::cmp_equal(tensor.type.bytes, size_of(layout.type));
  if (!as_stored || !(tensor.is_row_major() || (tensor.shape.size() == 2 && tensor.is_column_major()))) {
    return Weight::from_values(std::move(layout), tensor.to_floats());
  }
  const std::size_t offset = mapped.place().offset;
  if (tensor.is_row_major()) return Weight::mapped(std::move(layout), mapped.file, offset);
  std::swap(layout.rows, layout.columns);
  return Weight::mapped(std::move(layout), mapped.file, offset).transposed();
}

}  // namespace

WeightFiles::WeightFiles(const std::filesystem::path& folder, QuantisationConfig quantisation)
    : tensors_(folder), quantisation_(std::move(quantisation)) {}

bool WeightFiles::contains(const std::string& name) const { return stores_matrix(tensors_, name); }

bool WeightFiles::is_packed(const std::string& name) const { return packs_matrix(tensors_, name); }

Weight WeightFiles::get(const TensorRequest& request) const {
  if (std::optional<Weight> weight = read_quantised(tensors_, quantisation_, request)) return *std::move(weight);
  const MappedTensor& tensor = tensors_.at(request.name);
  const ElementType& type = tensor.stored.type;
  if (!type.weight_type) {
    tensor.reject(fmt::format("has type {}, but only F64, F32, F16 and BF16 are supported", type.name));
  }
  tensor.check_shape(request.shape);
  try {
    return weight_of(tensor, request.layout(*type.weight_type));
  } catch (const InputError& error) {
    refuse("{}: tensor {}: {}", tensor.file->path().string(), request.name, error.what());
  }
}

std::vector<Weight> WeightFiles::get_stack(const TensorRequest& request) const {
  const Weight whole = get(request);
  const std::int64_t rows = whole.rows() / request.shape.front();
  const bool holds_vectors = request.shape.size() == 2;
  std::vector<Weight> items;
  for (std::int64_t first = 0; first < whole.rows(); first += rows) {
    const Weight item = whole.slice_rows(first, rows);
    items.push_back(holds_vectors ? Weight::from_values({item.name(), item.type(), item.columns(), 1}, item.to_floats())
                                  : item);
  }
  return items;
}

}  // namespace unspool
