#pragma once

#include <string>
#include <vector>

namespace unspool::cli {

/// One API key from each line that is not blank. Throws InputError where the file cannot be read or gives none.
std::vector<std::string> read_key_file(const std::string& path);

}  // namespace unspool::cli
