#include "checkpoint/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/has_file.h"
#include "checkpoint/config.h"
#include "checkpoint/formats/mxfp4.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/torch_file.h"
#include "checkpoint/weight_listing.h"

namespace unspool {
namespace {

namespace fs = std::filesystem;

WeightListing find_listing(const fs::path& folder) {
  for (const WeightListing& listing : kWeightListings) {
    if (has_file(folder, listing.file)) return listing;
  }
  refuse("{} {}", folder.string(), kNoWeights);
}

/// Judged by the name alone: the hub cache is made of links that leave the folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

void check_shape(const StoredTensor& tensor, const MappedFile& file, const std::string& name,
                 const std::vector<std::int64_t>& shape) {
  if (tensor.shape != shape) {
    refuse("{}: tensor {} has shape [{}], but the config calls for [{}]", file.path().string(), name,
           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
}

std::size_t offset_in(const MappedFile& file, const StoredTensor& tensor) {
  return tensor.storage.read().data() - file.text().data() + tensor.offset * tensor.type.bytes;
}

/// Lazy wherever the file holds the numbers as a back end reads them.
Weight weight_of(const StoredTensor& tensor, const std::shared_ptr<const MappedFile>& file, Weight::Layout layout) {
  const bool as_stored = !tensor.storage.is_compressed && std::cmp_equal(tensor.type.bytes, size_of(layout.type));
  if (!as_stored || !(tensor.is_row_major() || (tensor.shape.size() == 2 && tensor.is_column_major()))) {
    return Weight::from_values(std::move(layout), tensor.to_floats());
  }
  const std::size_t offset = offset_in(*file, tensor);
  if (tensor.is_row_major()) return Weight::mapped(std::move(layout), file, offset);
  std::swap(layout.rows, layout.columns);
  return Weight::mapped(std::move(layout), file, offset).transposed();
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder) {
  const WeightListing listing = find_listing(folder);
  listing_ = folder / listing.file;
  tensors_ = listing.is_index() ? read_shards(listing_, listing.format) : read_file(listing_, listing.format);
}

WeightFiles::Entries WeightFiles::read_file(const fs::path& path, std::string_view format) {
  const auto file = std::make_shared<const MappedFile>(path);
  if (file->text().starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights: run 'git lfs pull' in its folder", path.string());
  }
  const auto read = format == ".bin" ? read_torch_file : read_safetensors;
  Entries entries;
  for (auto& [name, tensor] : read(file->text(), path.string())) entries.emplace(name, Entry{file, std::move(tensor)});
  return entries;
}

WeightFiles::Entries WeightFiles::read_shards(const fs::path& index_file, std::string_view format) {
  const Config index = Config::read(index_file);
  const Config weight_map = index.section("weight_map");
  if (weight_map.keys().empty()) refuse("{}: weight_map is missing or empty", index.origin());

  Entries tensors;
  std::map<std::string, Entries> shards;
  for (const std::string& name : weight_map.keys()) {
    const std::string file = weight_map.text(name);
    if (!stays_in_folder(file)) weight_map.reject(name, "a shard must be a file inside the model's folder");
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = read_file(index_file.parent_path() / file, format);
    if (!tensors.insert(shard->second.extract(name)).inserted) weight_map.reject(name, "that file has no such tensor");
  }
  return tensors;
}

const WeightFiles::Entry& WeightFiles::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse("{}: tensor {} is missing", listing_.string(), name);
  return found->second;
}

Weight WeightFiles::get(const TensorRequest& request) const {
  const auto& [file, tensor] = find(request.name);
  const std::string origin = file->path().string();
  if (!tensor.type.weight_type) {
    refuse("{}: tensor {} has type {}, but only F64, F32, F16 and BF16 are supported", origin, request.name,
           tensor.type.name);
  }
  check_shape(tensor, *file, request.name, request.shape);
  try {
    return weight_of(tensor, file, request.layout(*tensor.type.weight_type));
  } catch (const InputError& error) {
    refuse("{}: tensor {}: {}", origin, request.name, error.what());
  }
}

std::vector<Weight> WeightFiles::get_stack(const TensorRequest& request) const {
  if (request.is_mxfp4) return get_mxfp4_stack(request);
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

FilePlace WeightFiles::place_of_bytes(const std::string& name, const std::vector<std::int64_t>& shape) const {
  const auto& [file, tensor] = find(name);
  if (tensor.type.name != "U8") {
    refuse("{}: tensor {} has type {}, but MXFP4 is read only as the U8 of a safetensors file", file->path().string(),
           name, tensor.type.name);
  }
  check_shape(tensor, *file, name, shape);
  return {file, offset_in(*file, tensor)};
}

std::vector<Weight> WeightFiles::get_mxfp4_stack(const TensorRequest& request) const {
  constexpr std::int64_t kCodeBytes = 16;
  const std::int64_t count = request.shape.at(0);
  const Weight::Layout layout{request.name, DType::kBF16, request.shape.at(1), request.shape.at(2)};
  const std::int64_t blocks = layout.columns / (2 * kCodeBytes);
  FilePlace codes = place_of_bytes(request.name + "_blocks", {count, layout.rows, blocks, kCodeBytes});
  FilePlace exponents = place_of_bytes(request.name + "_scales", {count, layout.rows, blocks});
  std::vector<Weight> items;
  for (std::int64_t i = 0; i < count; ++i) {
    items.push_back(mxfp4_weight(layout, codes, exponents));
    codes.offset += layout.rows * blocks * kCodeBytes;
    exponents.offset += layout.rows * blocks;
  }
  return items;
}

}  // namespace unspool
