#include "checkpoint/mapped_tensors.h"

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
using TensorsByName = std::map<std::string, MappedTensor>;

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

TensorsByName read_file(const fs::path& path, std::string_view format) {
  const auto file = std::make_shared<const MappedFile>(path);
  if (file->text().starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights: run 'git lfs pull' in its folder", path.string());
  }
  const auto read = format == ".bin" ? read_torch_file : read_safetensors;
  TensorsByName entries;
  for (auto& [name, tensor] : read(file->text(), path.string()))
    entries.emplace(name, MappedTensor{name, file, std::move(tensor)});
  return entries;
}

TensorsByName read_shards(const fs::path& index_file, std::string_view format) {
  const Config index = Config::read(index_file);
  const Config weight_map = index.section("weight_map");
  if (weight_map.keys().empty()) refuse("{}: weight_map is missing or empty", index.origin());

  TensorsByName tensors;
  std::map<std::string, TensorsByName> shards;
  for (const std::string& name : weight_map.keys()) {
    const std::string file = weight_map.text(name);
    if (!stays_in_folder(file)) weight_map.reject(name, "a shard must be a file inside the model's folder");
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = read_file(index_file.parent_path() / file, format);
    if (!tensors.insert(shard->second.extract(name)).inserted) weight_map.reject(name, "that file has no such tensor");
  }
  return tensors;
}

}  // namespace

FilePlace MappedTensor::place() const {
  const auto start = static_cast<std::size_t>(stored.storage.read().data() - file->text().data());
  return {file, start + stored.offset * stored.type.bytes};
}

void MappedTensor::check_shape(const std::vector<std::int64_t>& shape) const {
  if (stored.shape != shape) reject_shape(shape);
}

void MappedTensor::reject_shape(const std::vector<std::int64_t>& wanted) const {
  reject(fmt::format("has shape [{}], but the config calls for [{}]", fmt::join(stored.shape, ", "),
                     fmt::join(wanted, ", ")));
}

void MappedTensor::reject(std::string_view fault) const {
  refuse("{}: tensor {} {}", file->path().string(), name, fault);
}

MappedTensors::MappedTensors(const fs::path& folder) {
  const WeightListing listing = find_listing(folder);
  listing_ = folder / listing.file;
  are_safetensors_ = listing.format == ".safetensors";
  tensors_ = listing.is_index() ? read_shards(listing_, listing.format) : read_file(listing_, listing.format);
}

const MappedTensor* MappedTensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const MappedTensor& MappedTensors::at(const std::string& name) const {
  const MappedTensor* tensor = find(name);
  if (tensor == nullptr) refuse("{}: tensor {} is missing", listing_.string(), name);
  return *tensor;
}

}  // namespace unspool
