#include "doctor/binary/elf_file.h"

#include <algorithm>
#include <map>

namespace unspool::doctor {
namespace {

/// Any number of sections may share one huge name, so the search for its end is cut short.
constexpr std::size_t kMaxSectionName = 256;

std::string_view section_name(Bytes names, std::size_t offset) {
  if (offset >= names.size()) refuse("truncated or damaged: a section's name lies outside its table");
  const std::string_view start = names.text().substr(offset, kMaxSectionName);
  return start.substr(0, start.find('\0'));
}

template <class Entry>
std::vector<Entry> read_table(Bytes file, std::uint64_t offset, std::uint64_t count, std::size_t entry_size,
                              std::string_view what) {
  if (count == 0) return {};
  if (entry_size != sizeof(Entry)) refuse("damaged: {} has entries of {} bytes", what, entry_size);
  if (count > UINT32_MAX) refuse("damaged: {} has {} entries", what, count);
  const Bytes table = file.slice(offset, count * sizeof(Entry), what);
  std::vector<Entry> entries(count);
  std::memcpy(entries.data(), table.text().data(), table.size());
  return entries;
}

}  // namespace

ElfFile::ElfFile(Bytes bytes) : bytes_(bytes) {
  if (!has_magic(bytes)) refuse("not an ELF file");
  const std::string_view identity = bytes.slice(0, EI_NIDENT, "the ELF header").text();
  if (identity[EI_CLASS] != ELFCLASS64 || identity[EI_DATA] != ELFDATA2LSB) {
    refuse("not a 64-bit little-endian ELF file, which is the only kind that CUDA still supports");
  }
  header_ = bytes.read<Elf64_Ehdr>(0, "the ELF header");
  segments_ = read_table<Elf64_Phdr>(bytes, header_.e_phoff, header_.e_phnum, header_.e_phentsize, "the segment table");
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_filesz > 0) bytes.slice(segment.p_offset, segment.p_filesz, "a segment");
  }
  if (header_.e_shoff != 0) read_sections();
}

void ElfFile::read_sections() {
  constexpr std::string_view kTable = "the section table";
  // Numbers too large for the file's header are kept in the first section's.
  const auto first = bytes_.read<Elf64_Shdr>(header_.e_shoff, kTable);
  const std::uint64_t count = header_.e_shnum != 0 ? header_.e_shnum : first.sh_size;
  const std::uint32_t names_index = header_.e_shstrndx != SHN_XINDEX ? header_.e_shstrndx : first.sh_link;
  const auto headers = read_table<Elf64_Shdr>(bytes_, header_.e_shoff, count, header_.e_shentsize, kTable);
  if (names_index == SHN_UNDEF) return;
  if (names_index >= count) refuse("damaged: the section names are in section {} of {}", names_index, count);
  const Bytes names = bytes_.slice(headers[names_index].sh_offset, headers[names_index].sh_size, "the section names");
  for (const Elf64_Shdr& section : headers) {
    if (section.sh_type == SHT_NULL || section.sh_type == SHT_NOBITS) continue;
    // Some of a cubin's own types, such as that of shared memory, have a size but no bytes.
    if (section.sh_type >= SHT_LOPROC && section.sh_size > bytes_.size() - std::min(section.sh_offset, bytes_.size()))
      continue;
    const std::string_view name = section_name(names, section.sh_name);
    sections_.push_back({name, section, bytes_.slice(section.sh_offset, section.sh_size, "a section")});
  }
  std::ranges::stable_sort(sections_, {}, [](const Section& section) { return section.header.sh_offset; });
}

std::optional<Bytes> ElfFile::section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? std::nullopt : std::optional(found->bytes);
}

bool ElfFile::is_program() const {
  return header_.e_type == ET_EXEC || std::ranges::count(segments_, Elf64_Word{PT_INTERP}, &Elf64_Phdr::p_type) > 0;
}

Bytes ElfFile::at_address(Elf64_Addr address, Elf64_Xword size) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && address >= segment.p_vaddr && address - segment.p_vaddr < segment.p_filesz) {
      return bytes_.slice(segment.p_offset + (address - segment.p_vaddr), size, "the table of library names");
    }
  }
  refuse("damaged: the table of library names is in no segment");
}

DynamicInfo ElfFile::dynamic() const {
  const auto segment = std::ranges::find(segments_, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (segment == segments_.end()) return {};
  std::vector<Elf64_Xword> needed;
  std::map<Elf64_Sxword, Elf64_Xword> values;
  for (const Elf64_Dyn& entry : read_table<Elf64_Dyn>(bytes_, segment->p_offset, segment->p_filesz / sizeof(Elf64_Dyn),
                                                      sizeof(Elf64_Dyn), "the dynamic segment")) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_NEEDED) needed.push_back(entry.d_un.d_val);
    values[entry.d_tag] = entry.d_un.d_val;
  }
  if (!values.contains(DT_STRTAB)) return {};

  const Bytes strings = at_address(values[DT_STRTAB], values[DT_STRSZ]);
  const auto text_at = [&](Elf64_Xword offset) { return std::string(strings.string_at(offset, "a library's name")); };
  DynamicInfo info{.skips_default_folders = (values[DT_FLAGS_1] & DF_1_NODEFLIB) != 0};
  std::size_t name_bytes = 0;
  for (const Elf64_Xword offset : needed) {
    name_bytes += info.needed.emplace_back(text_at(offset)).size();
    if (name_bytes > bytes_.size()) refuse("damaged: the names of the libraries are longer than the whole file");
  }
  if (values.contains(DT_SONAME)) info.soname = text_at(values[DT_SONAME]);
  if (values.contains(DT_RUNPATH)) {
    info.runpath = text_at(values[DT_RUNPATH]);
  } else if (values.contains(DT_RPATH)) {
    info.rpath = text_at(values[DT_RPATH]);
  }
  return info;
}

}  // namespace unspool::doctor
