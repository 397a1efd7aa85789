#include "support/pipelines.h"

#include <algorithm>
#include <utility>

#include "backend/pipeline/cache_mapping.h"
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

    // The first has the longer pages, if they differ.
    const Capacity whole = first(program, options)->capacity();
    const Capacity later = rest(program, options)->capacity();
    options.step_tokens = std::min(whole.step_tokens, later.step_tokens);
    std::vector<PipelinePart> parts;
    for (const Program& part : programs) {
      options.cache_size = in_shorter_pages({whole.pages, whole.window_pages, whole.states},
                                            parts.empty() ? 1 : whole.page_tokens / later.page_tokens);
      parts.push_back({(parts.empty() ? first : rest)(part, options), part.export_width()});
    }
    return make_pipeline(program, options, std::move(parts), /*least_rows=*/3);
  };
}

}  // namespace unspool::test
