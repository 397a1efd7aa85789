#include "checkpoint/formats/torch_file.h"

#include <map>

#include "base/printable.h"
#include "checkpoint/formats/pickle.h"
#include "checkpoint/formats/state_dict.h"
#include "checkpoint/formats/zip_archive.h"

namespace unspool {
namespace {

/// The older container starts with the number 0x1950a86a20f9469cfc6c, and then with that of its version.
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::int64_t kLegacyVersion = 1001;

/// The most of a zip member that is unpacked before any weight is asked for.
constexpr std::size_t kMaxRecordBytes = std::size_t{64} << 20;

/// One folder of any name holds data.pkl, and each storage as data/KEY.
TensorTable read_zip_container(std::string_view file) {
  ZipArchive archive(file);
  const std::string first = archive.first_name();
  const std::string folder = first.substr(0, first.find('/') + 1);
  const auto member = [&](const std::string& name) {
    std::optional<FileRegion> region = archive.find(folder + name);
    if (!region) refuse("the zip file has no member {}", printable(folder + name));
    return std::move(*region);
  };
  const auto record = [&](const std::string& name) {
    const FileRegion region = member(name);
    if (region.size > kMaxRecordBytes) refuse("{} is over the limit of {} MiB", name, kMaxRecordBytes >> 20);
    return region.read();
  };

  if (archive.find(folder + "byteorder") && record("byteorder") != "little") {
    refuse("its byte order is '{}', and only little-endian weights are supported", printable(record("byteorder")));
  }
  Bytes description(record("data.pkl"));
  const Pickle pickle(description, is_state_dict_global);
  return read_state_dict(pickle.root(), [&](std::string_view key) { return member(fmt::format("data/{}", key)); });
}

/// Each storage is a count of elements and then the elements, whose size only the pickle knows.
std::map<std::string_view, FileRegion> split_storages(const Pickle& pickle, const Pickle::Value& keys, Bytes data) {
  std::map<std::string_view, StorageId> ids;
  for (const Pickle::Value& value : pickle.values()) {
    if (value.kind != Pickle::Value::Kind::kPersistent) continue;
    const StorageId id = read_storage_id(value);
    ids.try_emplace(id.key, id);
  }
  if (keys.kind != Pickle::Value::Kind::kList) refuse("damaged: the list of storages is malformed");

  std::map<std::string_view, FileRegion> storages;
  for (const Pickle::Value* key : keys.items) {
    const auto found = ids.find(key->text);
    if (found == ids.end()) refuse("damaged: storage '{}' belongs to no tensor", printable(key->text));
    const StorageId& id = found->second;
    if (const auto elements = data.read<std::int64_t>(0, "a storage's size"); elements != id.elements) {
      refuse("damaged: storage '{}' has {} elements, not {}", printable(id.key), elements, id.elements);
    }
    storages[id.key] = FileRegion::in_place(data.slice(sizeof(std::int64_t), id.bytes(), "a storage").text());
    data = data.from(sizeof(std::int64_t) + id.bytes());
  }
  return storages;
}

/// Five pickles (a magic number, a version, facts of the machine, the dict, the storages' keys), then the storages.
TensorTable read_legacy_container(Bytes file) {
  if (Pickle(file, is_state_dict_global).root().text != kLegacyMagic) refuse("a pickle, but not one of torch.save()");
  if (const std::int64_t version = Pickle(file, is_state_dict_global).root().integer; version != kLegacyVersion) {
    refuse("its container has version {}, not {}", version, kLegacyVersion);
  }
  const Pickle machine(file, is_state_dict_global);
  const Pickle dict(file, is_state_dict_global);
  const Pickle keys(file, is_state_dict_global);
  const std::map<std::string_view, FileRegion> storages = split_storages(dict, keys.root(), file);
  return read_state_dict(dict.root(), [&](std::string_view key) {
    const auto found = storages.find(key);
    if (found == storages.end()) refuse("damaged: storage '{}' is missing", printable(key));
    return found->second;
  });
}

}  // namespace

TensorTable read_torch_file(std::string_view file, const std::string& origin) {
  try {
    if (file.starts_with("PK\3\4")) return read_zip_container(file);
    if (file.starts_with('\x80')) return read_legacy_container(Bytes(file));
    if (file.size() < 4) refuse("truncated: it has only {} bytes", file.size());
    refuse("not a file of torch.save(): it is neither a zip file nor a pickle of protocol 2 to 5");
  } catch (const InputError& error) {
    refuse("{}: {}", origin, error.what());
  }
}

}  // namespace unspool
