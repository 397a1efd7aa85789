#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "doctor/binary/elf_file.h"
#include "doctor/versions.h"

namespace unspool::doctor {

/// The kernels of one source file, in each form that they were compiled to. The driver loads one form.
struct Fatbin {
  std::vector<Code> codes;
  /// The toolkit that made it was no older than this.
  Version toolkit;
  /// Found among a library's data, for it to load when it chooses, and not in a section that nvcc makes.
  bool in_data = false;
};

/// The magic number, the version and the size of the header.
inline constexpr std::string_view kFatbinStart{"\x50\xED\x55\xBA\x01\x00\x10\x00", 8};

/// Reads the fatbin at the start of `bytes`, and leaves there what follows it. Only headers are read, and those are
/// never compressed. Throws InputError.
Fatbin take_fatbin(Bytes& bytes);

/// A cubin, as a fatbin of one entry.
Fatbin read_cubin(const ElfFile& cubin);

}  // namespace unspool::doctor
