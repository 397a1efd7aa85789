#include "jinja/values/budget.h"

#include "base/fail.h"

namespace unspool::jinja {

void refuse_steps() { refuse("rendering takes too many steps"); }
void refuse_memory() { refuse("rendering takes too much memory"); }
void refuse_depth() { refuse("rendering nests more than {} levels deep", kMaxDepth); }
void unsupported(std::string_view what) { refuse("{} is not supported", what); }

}  // namespace unspool::jinja
