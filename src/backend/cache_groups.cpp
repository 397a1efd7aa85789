#include "backend/cache_groups.h"

#include <algorithm>

namespace unspool {

CacheGroups::CacheGroups(const Program& program, int context) {
  // Whole texts pass through one step, and leave no pages behind.
  if (program.outputs.pooled) return;
  for (const Operation& operation : program.operations) {
    has_state = has_state || std::holds_alternative<op::DeltaNet>(operation);
    const auto* attention = std::get_if<op::Attention>(&operation);
    // A source needs every layer of its pages, and a window that spans the context passes nothing.
    if (attention != nullptr && !program.has_encoder() && attention->locality.window < context) {
      window = std::max(window, attention->locality.window);
    }
  }
}

}  // namespace unspool
