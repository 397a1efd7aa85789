#include "checkpoint/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/has_file.h"
#include "checkpoint/config.h"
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

/// Lazy wherever the file holds the numbers as a back end reads them.
Weight weight_of(const StoredTensor& tensor, const std::shared_ptr<const MappedFile>& file, Weight::Layout layout) {
  const bool as_stored = !tensor.storage.is_compressed && std::cmp_equal(tensor.type.bytes, size_of(layout.type));
  if (!as_stored || !(tensor.is_row_major() || tensor.is_column_major())) {
    return Weight::from_values(std::move(layout), tensor.to_floats());
  }
  const std::size_t offset = tensor.storage.read().data() - file->text().data() + tensor.offset * tensor.type.bytes;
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

Weight WeightFiles::get(const TensorRequest& request) const {
  const auto found = tensors_.find(request.name);
  if (found == tensors_.end()) refuse("{}: tensor {} is missing", listing_.string(), request.name);
  const auto& [file, tensor] = found->second;
  const std::string origin = file->path().string();
  if (!tensor.type.weight_type) {
    refuse("{}: tensor {} has type {}, but only F64, F32, F16 and BF16 are supported", origin, request.name,
           tensor.type.name);
  }
  if (tensor.shape != request.shape) {
    refuse("{}: tensor {} has shape [{}], but the config calls for [{}]", origin, request.name,
           fmt::join(tensor.shape, ", "), fmt::join(request.shape, ", "));
  }
  try {
    return weight_of(tensor, file, request.layout(*tensor.type.weight_type));
  } catch (const InputError& error) {
    refuse("{}: tensor {}: {}", origin, request.name, error.what());
  }
}

}  // namespace unspool
