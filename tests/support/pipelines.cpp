#include "support/pipelines.h"

#include <utility>

#include "backend/pipeline/pipeline.h"
#include "program/parts.h"

namespace unspool::test {

BackendFactory pipeline_of(const BackendFactory& first, const BackendFactory& rest) {
  return [=](const Program& program, BackendOptions options) {
    const LayerCuts cuts(program);
    std::vector<Program> programs;
    for (int start = LayerCuts::kStart, end = 0; end <= cuts.layers(); ++end) {
      if (end == cuts.layers() || cuts.can_cut(end)) programs.push_back(cuts.part(std::exchange(start, end), end));
    }
    if (programs.size() == 1) return rest(program, options);

    const Capacity whole = rest(program, options)->capacity();
    options.step_tokens = whole.step_tokens;
    options.cache_size = {whole.pages, whole.window_pages, whole.states};
    std::vector<PipelinePart> parts;
    parts.reserve(programs.size());
    for (const Program& part : programs)
      parts.push_back({(parts.empty() ? first : rest)(part, options), part.export_width()});
    return make_pipeline(program, options, std::move(parts), /*least_rows=*/3);
  };
}

}  // namespace unspool::test
