#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "doctor/binary/fatbin.h"

namespace unspool::doctor {

struct DeviceCode {
  /// "program", "shared library", "object", "archive", "cubin" or "fatbin".
  std::string format;
  std::vector<Fatbin> fatbins;
};

enum class Search {
  /// Only the sections that nvcc makes, of which only headers are touched.
  kSections,
  /// Also every byte of data, which is where cuFFT, for one, keeps nearly all its kernels.
  kData
};

/// Throws InputError for another kind of file, or a damaged one.
DeviceCode read_device_code(Bytes file, Search search = Search::kData);

/// How a file's fatbins would run on one card.
struct Fit {
  int as_machine_code = 0;
  int as_ptx = 0;
  int without_code = 0;
  /// The oldest driver that loads the code: any of the toolkit's major release will do, unless it must compile PTX.
  Version toolkit_needs, ptx_needs;

  int with_code() const { return as_machine_code + as_ptx; }
  bool has_none() const { return with_code() == 0 && without_code > 0; }
};

Fit fit_of(const std::vector<Fatbin>& fatbins, int card);

/// Such as "sm_61, sm_75, compute_75".
std::string list_targets(const std::vector<Fatbin>& fatbins);

}  // namespace unspool::doctor
