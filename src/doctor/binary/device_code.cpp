#include "doctor/binary/device_code.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "base/printable.h"

namespace unspool::doctor {
namespace {

constexpr std::string_view kArchiveStart = "!<arch>\n";
constexpr std::string_view kLinkedSection = ".nv_fatbin";
/// Holds the code of `nvcc -rdc` before the device link.
constexpr std::string_view kRelocatableSection = "__nv_relfatbin";

/// Fatbins one after another, with the linker's padding between them.
void read_run(Bytes bytes, std::vector<Fatbin>& fatbins) {
  for (std::size_t start = 0; (start = bytes.text().find_first_not_of('\0')) != std::string_view::npos;) {
    bytes = bytes.from(start);
    if (Fatbin fatbin = take_fatbin(bytes); !fatbin.codes.empty()) fatbins.push_back(std::move(fatbin));
  }
}

void search_data(Bytes bytes, std::vector<Fatbin>& fatbins) {
  // A false start may be read to the end of the data before it fails, so their number bounds the time.
  constexpr int kMaxFalseStarts = 256;
  int false_starts = 0;
  while ((bytes = bytes.from(bytes.find(kFatbinStart))).size() > 0) {
    try {
      Fatbin fatbin = take_fatbin(bytes);
      fatbin.in_data = true;
      if (!fatbin.codes.empty()) fatbins.push_back(std::move(fatbin));
    } catch (const InputError&) {
      if (++false_starts > kMaxFalseStarts) refuse("damaged: over {} fatbins cannot be read", kMaxFalseStarts);
      bytes = bytes.from(kFatbinStart.size());  // Any data may hold these eight bytes, as this program's does.
    }
  }
}

DeviceCode read_elf(const ElfFile& elf, Search search) {
  if (elf.header().e_machine == EM_CUDA) return {"cubin", {read_cubin(elf)}};
  const bool is_object = elf.header().e_type == ET_REL;
  DeviceCode code{.format = is_object ? "object" : elf.is_program() ? "program" : "shared library"};
  if (elf.sections().empty()) search_data(elf.bytes(), code.fatbins);
  const bool is_device_linked = !is_object && elf.section(kLinkedSection);
  std::uint64_t end = 0;
  for (const auto& [name, header, bytes] : elf.sections()) {
    if (header.sh_offset < end) continue;  // No byte is read twice, whatever the table says.
    end = header.sh_offset + header.sh_size;
    if (name == kLinkedSection || name == kRelocatableSection) {
      if (name == kLinkedSection || !is_device_linked) read_run(bytes, code.fatbins);
    } else if (search == Search::kData && (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC) {
      search_data(bytes, code.fatbins);
    }
  }
  return code;
}

DeviceCode read_archive(Bytes file, Search search) {
  constexpr std::size_t kHeaderSize = 60, kNameSize = 16, kSizeOffset = 48;
  DeviceCode code{.format = "archive"};
  for (std::size_t at = kArchiveStart.size(); at < file.size();) {
    const std::string_view header = file.slice(at, kHeaderSize, "an archive member's header").text();
    std::uint64_t size = 0;
    if (!header.ends_with("`\n") || std::from_chars(&header[kSizeOffset], &header.back(), size).ec != std::errc{}) {
      refuse("damaged: no archive member starts at offset {}", at);
    }
    const Bytes member = file.slice(at + kHeaderSize, size, "an archive member");
    try {
      if (ElfFile::has_magic(member)) {
        std::ranges::move(read_elf(ElfFile(member), search).fatbins, std::back_inserter(code.fatbins));
      }
    } catch (const InputError& error) {
      const std::string_view name = header.substr(0, std::min(header.find_first_of("/ ", 1), kNameSize));
      refuse("member {} at offset {}: {}", printable(name), at, error.what());
    }
    at += kHeaderSize + size + size % 2;
  }
  return code;
}

}  // namespace

DeviceCode read_device_code(Bytes file, Search search) {
  const std::string_view text = file.text();
  if (ElfFile::has_magic(file)) return read_elf(ElfFile(file), search);
  if (text.starts_with(kArchiveStart)) return read_archive(file, search);
  if (text.starts_with(kFatbinStart.substr(0, 4))) {
    DeviceCode code{.format = "fatbin"};
    read_run(file, code.fatbins);
    return code;
  }
  if (text.empty()) refuse("the file is empty");
  if (text.starts_with("!<thin>\n")) refuse("a thin archive, which only names its objects: give those instead");
  if (text.starts_with("#!")) refuse("a script, not an ELF file: give the program or library that it runs");
  if (text.starts_with("PK\3\4")) refuse("a zip file or wheel, not an ELF file: unpack it and give its libraries");
  if (text.starts_with("GGUF")) refuse("a model, not an ELF file: `unspool bench` shows whether it runs here");
  refuse("not an ELF file, a static archive or a fatbin");
}

Fit fit_of(const std::vector<Fatbin>& fatbins, int card) {
  Fit fit;
  for (const Fatbin& fatbin : fatbins) {
    bool is_loadable = false, has_machine_code = false;
    std::optional<Code> ptx;  // The driver takes the closest.
    for (const Code& code : fatbin.codes) {
      is_loadable |= code.kind != Code::Kind::kLinkTimeIr;
      if (!code.runs_on(card)) continue;
      has_machine_code |= code.kind == Code::Kind::kMachine;
      if (code.kind == Code::Kind::kPtx && (!ptx || code > *ptx)) ptx = code;
    }
    if (has_machine_code) {
      ++fit.as_machine_code;
    } else if (ptx) {
      ++fit.as_ptx;
      fit.ptx_needs = std::max(fit.ptx_needs, cuda_for_ptx(ptx->ptx));
    } else {
      fit.without_code += is_loadable ? 1 : 0;
      continue;
    }
    fit.toolkit_needs = std::max(fit.toolkit_needs, Version{fatbin.toolkit.major, 0});
  }
  return fit;
}

std::string list_targets(const std::vector<Fatbin>& fatbins) {
  std::set<Code> codes;
  for (const Fatbin& fatbin : fatbins) {
    for (const Code& code : fatbin.codes) codes.insert({code.kind, code.capability, code.scope});
  }
  std::vector<std::string> names;
  std::ranges::transform(codes, std::back_inserter(names), &Code::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace unspool::doctor
