#include "checkpoint/weight_files.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"

namespace unspool {
namespace {

namespace fs = std::filesystem;

/// True for a broken link too, which then fails under its own name.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

fs::path find_listing(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_listed(folder / name)) return folder / name;
  }
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (is_listed(folder / name)) {
      refuse("{} has only {}, and pickled weights are not supported: save the model as safetensors", folder.string(),
             name);
    }
  }
  refuse("{} has neither model.safetensors nor model.safetensors.index.json", folder.string());
}

/// Judged by the name alone: the hub cache is made of links that leave the folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

TensorTable read_shards(const fs::path& index_file) {
  const Config index = Config::read(index_file);
  const Config weight_map = index.section("weight_map");
  if (weight_map.keys().empty()) refuse("{}: weight_map is missing or empty", index.origin());

  TensorTable tensors;
  std::map<std::string, TensorTable> shards;
  for (const std::string& name : weight_map.keys()) {
    const std::string file = weight_map.text(name);
    if (!stays_in_folder(file)) weight_map.reject(name, "a shard must be a file inside the model's folder");
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = read_safetensors(index_file.parent_path() / file);
    if (!tensors.insert(shard->second.extract(name)).inserted) weight_map.reject(name, "that file has no such tensor");
  }
  return tensors;
}

std::string format_shape(const std::vector<std::int64_t>& shape) {
  std::string sides;
  for (const std::int64_t side : shape) sides += fmt::format("{}{}", sides.empty() ? "" : ", ", side);
  return "[" + sides + "]";
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder)
    : listing_(find_listing(folder)),
      tensors_(listing_.extension() == ".json" ? read_shards(listing_) : read_safetensors(listing_)) {}

Weight WeightFiles::get(const TensorRequest& request) const {
  const auto found = tensors_.find(request.name);
  if (found == tensors_.end()) refuse("{}: tensor {} is missing", listing_.string(), request.name);
  const StoredTensor& tensor = found->second;
  const std::string origin = tensor.file->path().string();
  if (!tensor.type) {
    refuse("{}: tensor {} has type {}, but only F32, F16 and BF16 are supported", origin, request.name,
           tensor.type_name);
  }
  if (tensor.shape != request.shape) {
    refuse("{}: tensor {} has shape {}, but the config calls for {}", origin, request.name, format_shape(tensor.shape),
           format_shape(request.shape));
  }
  return Weight::mapped(request.layout(*tensor.type), tensor.file, tensor.offset);
}

}  // namespace unspool
