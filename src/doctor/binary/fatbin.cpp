// NVIDIA does not document these layouts. The tests compare what is read here with what cuobjdump lists.

#include "doctor/binary/fatbin.h"

#include <algorithm>

namespace unspool::doctor {
namespace {

using Kind = Code::Kind;
using Scope = Code::Scope;

struct FatbinHeader {
  std::uint64_t start;
  std::uint64_t entries_size;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t format;
  std::uint32_t header_size;
  std::uint64_t payload_size;
  std::uint32_t compressed_size;
  std::uint32_t options_offset;
  /// The version of the language for PTX. For a cubin, `minor` is the version of its ELF ABI.
  std::uint16_t minor, major;
  std::uint32_t capability;
  std::uint32_t name_offset, name_size;
  std::uint64_t flags;
};

constexpr std::uint16_t kPtxEntry = 1, kCubinEntry = 2, kLinkTimeEntry = 8;
constexpr std::uint64_t kArchitectureFlag = 1 << 20, kFamilyFlag = 1 << 21;
constexpr int kNewAbi = 8;

/// The new ABI came with Blackwell in CUDA 12.8, and to earlier cards in 13.0.
Version first_toolkit(int abi, int capability) {
  if (abi < kNewAbi) return {};
  return capability >= 100 ? Version{12, 8} : Version{13, 0};
}

/// Cubins write 12.9 as 129.
Version toolkit_numbered(std::uint32_t number) {
  return number >= 50 && number < 1000 ? Version{static_cast<int>(number / 10), static_cast<int>(number % 10)}
                                       : Version{};
}

/// The section is a list of attributes: a format, a key, and a value or the length of one.
bool is_architecture_specific(Bytes compatibility) {
  struct Attribute {
    std::uint8_t format, key;
    std::uint16_t value;
  };
  constexpr int kLengthFormat = 4, kArchitectureKey = 9;
  for (std::size_t at = 0; at < compatibility.size(); at += sizeof(Attribute)) {
    const auto attribute = compatibility.read<Attribute>(at, "a cubin's attribute");
    if (attribute.key == kArchitectureKey) return attribute.value != 0;
    if (attribute.format == kLengthFormat) at += attribute.value;
  }
  return false;
}

void add_entry(const EntryHeader& entry, Bytes payload, Fatbin& fatbin) {
  if (entry.kind != kPtxEntry && entry.kind != kCubinEntry && entry.kind != kLinkTimeEntry) return;
  if (entry.capability < 10 || entry.capability > 999) {
    refuse("damaged: a fatbin entry is for capability {}", entry.capability);
  }
  Code code{.capability = static_cast<int>(entry.capability)};
  if ((entry.flags & kFamilyFlag) != 0) code.scope = Scope::kFamily;
  if ((entry.flags & kArchitectureFlag) != 0) code.scope = Scope::kArchitecture;
  Version toolkit;
  if (entry.kind == kPtxEntry) {
    code.kind = Kind::kPtx;
    code.ptx = {entry.major, entry.minor};
    toolkit = cuda_for_ptx(code.ptx);
  } else if (entry.kind == kLinkTimeEntry) {
    code.kind = Kind::kLinkTimeIr;
  } else if (entry.minor < kNewAbi && ElfFile::has_magic(payload) && payload.size() >= sizeof(Elf64_Ehdr)) {
    toolkit = toolkit_numbered(payload.read<Elf64_Ehdr>(0, "a cubin").e_version);
  } else {
    toolkit = first_toolkit(entry.minor, code.capability);
  }
  fatbin.codes.push_back(code);
  fatbin.toolkit = std::max(fatbin.toolkit, toolkit);
}

}  // namespace

Fatbin take_fatbin(Bytes& bytes) {
  const auto header = bytes.read<FatbinHeader>(0, "a fatbin's header");
  if (!bytes.text().starts_with(kFatbinStart)) refuse("damaged: a fatbin starts with {:#018x}", header.start);
  const Bytes entries = bytes.slice(sizeof(header), header.entries_size, "a fatbin");
  Fatbin fatbin;
  for (std::size_t at = 0; at < entries.size();) {
    const auto entry = entries.read<EntryHeader>(at, "a fatbin entry's header");
    if (entry.header_size < sizeof(entry)) refuse("damaged: a fatbin entry's header is {} bytes", entry.header_size);
    add_entry(entry, entries.slice(at + entry.header_size, entry.payload_size, "a fatbin entry"), fatbin);
    at += entry.header_size + entry.payload_size;
  }
  bytes = bytes.from(sizeof(header) + entries.size());
  return fatbin;
}

Fatbin read_cubin(const ElfFile& cubin) {
  const Elf64_Ehdr& header = cubin.header();
  const int abi = header.e_ident[EI_ABIVERSION];
  Code code;
  Version toolkit;
  if (abi < kNewAbi) {
    code.capability = static_cast<int>(header.e_flags & 0xFF);
    if ((header.e_flags & 0x800) != 0) code.scope = Scope::kArchitecture;
    toolkit = toolkit_numbered(header.e_version);
  } else {
    code.capability = static_cast<int>(header.e_flags >> 8 & 0xFF);
    // CUDA 12 marks an `a` target in the flags, and CUDA 13 in a section.
    if ((header.e_flags & 0x8) != 0 || is_architecture_specific(cubin.section(".nv.compat").value_or(Bytes()))) {
      code.scope = Scope::kArchitecture;
    }
    const auto note = cubin.section(".note.nv.cuinfo");
    toolkit =
        note ? toolkit_numbered(note->read<std::uint16_t>(28, "a cubin's note")) : first_toolkit(abi, code.capability);
  }
  return {.codes = {code}, .toolkit = toolkit};
}

}  // namespace unspool::doctor
