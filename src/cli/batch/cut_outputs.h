#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "unspool/request.h"
#include "unspool/result.h"

namespace unspool::cli {

/// Counts the outputs that broke off at a limit which nobody asked for.
class CutOutputs {
 public:
  /// `place`, such as "line 3", is empty for a single prompt.
  void add(const Request& request, const Result& result, std::string_view place = {});
  /// Says nothing where none was cut.
  void log(int context) const;

 private:
  struct Count {
    std::int64_t outputs = 0;
    std::string first_place;
    int first_tokens = 0;

    std::string subject() const;
  };

  Count by_default_, by_context_;
};

}  // namespace unspool::cli
