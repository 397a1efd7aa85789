#pragma once

namespace unspool::cli {

/// The id of the commit that this was built from, with " (dirty)" where tracked files differed from it, or "unknown".
/// cmake/Commit.cmake writes the definition.
const char* commit();

}  // namespace unspool::cli
