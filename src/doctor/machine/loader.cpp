// The order of search is the one in ld.so(8).

#include "doctor/machine/loader.h"

#include <unistd.h>

#include <deque>
#include <set>

#include "base/mapped_file.h"
#include "doctor/binary/elf_file.h"
#include "doctor/machine/environment.h"

namespace unspool::doctor {
namespace {

namespace fs = std::filesystem;

struct Object {
  fs::path path;
  DynamicInfo dynamic;
  /// The object that first needed this one.
  const Object* parent = nullptr;
};

/// A place where a library may be.
struct Candidate {
  fs::path path;
  const char* found_by;
};

std::string expand_origin(std::string text, const Object& owner) {
  const std::string origin = owner.path.parent_path().string();
  for (const std::string_view token : {"${ORIGIN}", "$ORIGIN"}) {
    for (std::size_t at = 0; (at = text.find(token, at)) != std::string::npos; at += origin.size()) {
      text.replace(at, token.size(), origin);
    }
  }
  return text;
}

LoaderCache system_cache() {
  try {
    return parse_loader_cache(Bytes(MappedFile("/etc/ld.so.cache").text()));
  } catch (const Error&) {
    return {};  // The loader, too, does without.
  }
}

class Loader {
 public:
  explicit Loader(const fs::path& file) {
    const MappedFile mapped(file);
    const ElfFile elf(Bytes(mapped.text()));
    machine_ = elf.header().e_machine;
    // A program's $ORIGIN is that of the file itself, and a library's that of the name it was opened by.
    add({.path = elf.is_program() ? real_path(file) : fs::absolute(file), .dynamic = elf.dynamic()});
  }

  std::vector<LoadedLibrary> run() {
    for (const std::string& name : split(variable("LD_PRELOAD"), ": ")) {
      if (!name.empty()) load(name, objects_.front(), /*is_preloaded=*/true);
    }
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
    for (std::size_t i = 0; i < objects_.size(); ++i) {
      for (const std::string& name : objects_[i].dynamic.needed) load(name, objects_[i], /*is_preloaded=*/false);
    }
    return libraries_;
  }

 private:
  void add(Object object) {
    names_.insert(object.dynamic.soname);
    files_.insert(real_path(object.path));
    objects_.push_back(std::move(object));
  }

  std::vector<Candidate> candidates(const std::string& name, const Object& asker) const {
    if (name.find('/') != std::string::npos) return {{expand_origin(name, asker), "its path"}};
    std::vector<Candidate> found;
    const auto add_folders = [&](const std::vector<std::string>& folders, const Object& owner, const char* source) {
      for (const std::string& folder : folders)
        found.push_back({fs::path(expand_origin(folder, owner)) / name, source});
    };
    for (const Object* owner = &asker; owner != nullptr && !asker.dynamic.runpath; owner = owner->parent) {
      add_folders(split(owner->dynamic.rpath.value_or(""), ":"), *owner, "RPATH");
    }
    add_folders(split(variable("LD_LIBRARY_PATH"), ":;"), objects_.front(), "LD_LIBRARY_PATH");
    add_folders(split(asker.dynamic.runpath.value_or(""), ":"), asker, "RUNPATH");
    if (asker.dynamic.skips_default_folders) return found;
    for (auto [entry, end] = cache_.equal_range(name); entry != end; ++entry) {
      found.push_back({entry->second, "ld.so.cache"});
    }
    const std::string triplet = machine_ == EM_AARCH64 ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
    add_folders({"/lib/" + triplet, "/usr/lib/" + triplet, "/lib64", "/usr/lib64", "/lib", "/usr/lib"}, asker,
                "a default folder");
    return found;
  }

  /// The loader passes over a library for another processor, and stops at any other fault.
  bool is_foreign(Bytes file) const {
    if (!ElfFile::has_magic(file)) return false;
    const auto header = file.read<Elf64_Ehdr>(0, "the ELF header");
    return header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != machine_;
  }

  void load(const std::string& name, const Object& asker, bool is_preloaded) {
    if (!names_.insert(name).second) return;
    LoadedLibrary library{.name = name, .needed_by = asker.path.filename().string()};
    for (const auto& [path, found_by] : candidates(name, asker)) {
      if (::access(path.c_str(), R_OK) != 0) continue;
      if (files_.contains(real_path(path))) return;
      try {
        const MappedFile mapped(path);
        if (is_foreign(Bytes(mapped.text()))) continue;
        add({fs::absolute(path), ElfFile(Bytes(mapped.text())).dynamic(), &asker});
      } catch (const InputError& error) {
        library.damage = error.what();
      }
      library.path = real_path(fs::absolute(path).parent_path()) / path.filename();
      library.found_by = is_preloaded ? "LD_PRELOAD" : found_by;
      break;
    }
    if (!is_preloaded || !library.path.empty()) libraries_.push_back(std::move(library));
  }

  const LoaderCache cache_ = system_cache();
  Elf64_Half machine_ = EM_NONE;
  /// A deque, because each points to its parent.
  std::deque<Object> objects_;
  std::set<std::string> names_;
  std::set<fs::path> files_;
  std::vector<LoadedLibrary> libraries_;
};

}  // namespace

LoaderCache parse_loader_cache(Bytes cache) {
  struct Entry {
    std::uint32_t flags, name, path, unused;
    std::uint64_t hardware;
  };
  constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
  constexpr std::size_t kHeaderSize = 48;
  // Before glibc 2.32 a table in an older format comes first.
  cache = cache.from(cache.find(kMagic));
  const auto count = cache.read<std::uint32_t>(kMagic.size(), "the cache's header");
  LoaderCache paths;
  for (std::size_t i = 0; i < count; ++i) {
    const auto entry = cache.read<Entry>(kHeaderSize + i * sizeof(Entry), "a cache entry");
    if (entry.hardware != 0) continue;
    paths.emplace(cache.string_at(entry.name, "a library's name"), cache.string_at(entry.path, "a library's path"));
  }
  return paths;
}

std::vector<LoadedLibrary> resolve_libraries(const fs::path& file) { return Loader(file).run(); }

}  // namespace unspool::doctor
