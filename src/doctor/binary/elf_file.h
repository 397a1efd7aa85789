#pragma once

#include <elf.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace unspool::doctor {

/// What a file tells the dynamic loader.
struct DynamicInfo {
  std::string soname;
  std::vector<std::string> needed;
  /// Folders with colons between them. The loader ignores RPATH beside a RUNPATH, so it is then unset.
  std::optional<std::string> rpath, runpath;
  /// Linked with -z nodefaultlib.
  bool skips_default_folders = false;
};

/// A view of a 64-bit little-endian ELF file. Anything else, and any damage, is an InputError.
class ElfFile {
 public:
  struct Section {
    /// At most its first 256 bytes.
    std::string_view name;
    Elf64_Shdr header;
    Bytes bytes;
  };

  static bool has_magic(Bytes bytes) { return bytes.text().starts_with(ELFMAG); }

  explicit ElfFile(Bytes bytes);

  Bytes bytes() const { return bytes_; }
  const Elf64_Ehdr& header() const { return header_; }
  /// Those that have bytes in the file, in the order of their offsets.
  const std::vector<Section>& sections() const { return sections_; }
  std::optional<Bytes> section(std::string_view name) const;

  /// As opposed to a library or an object.
  bool is_program() const;
  /// Read from the program headers, as the loader does, so it needs no sections.
  DynamicInfo dynamic() const;

 private:
  void read_sections();
  Bytes at_address(Elf64_Addr address, Elf64_Xword size) const;

  Bytes bytes_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Section> sections_;
};

}  // namespace unspool::doctor
