#include <algorithm>

#include "base/fail.h"
#include "bindings.h"
#include "unspool/options.h"

namespace unspool::python {
namespace {

using namespace nb::literals;

template <class Work>
auto with_engine(const EngineHandle& handle, Work work) {
  return without_gil([&] { return handle.shared->use(work); });
}

const Tokenizer& tokenizer_of(const Engine& engine) {
  const std::optional<Tokenizer>& tokenizer = engine.tokenizer();
  if (!tokenizer) refuse("the model has no tokenizer, so it works with token ids only");
  return *tokenizer;
}

nb::object info_of(const EngineHandle& handle) {
  const EngineInfo info = with_engine(handle, [](Engine& engine) { return engine.info(); });
  return nb::dict().type()(
      "family"_a = info.family, "device"_a = info.device, "tier"_a = info.tier, "dtype"_a = info.dtype,
      "quantize"_a = info.quantize, "vocabulary"_a = info.vocabulary, "context"_a = info.context,
      "max_batch"_a = info.max_batch, "has_tokenizer"_a = info.has_tokenizer, "has_encoder"_a = info.has_encoder,
      "weight_bytes"_a = info.weight_bytes, "workspace_bytes"_a = info.workspace_bytes,
      "cache_bytes"_a = info.cache_bytes, "page_tokens"_a = info.page_tokens, "task"_a = info.task,
      "dimensions"_a = info.dimensions, "placement"_a = info.placement, "host_bytes"_a = info.host_bytes);
}

nb::object stats_of(const EngineHandle& handle) {
  const EngineStats stats = with_engine(handle, [](Engine& engine) { return engine.stats(); });
  return nb::dict().type()("steps"_a = stats.steps, "computed_tokens"_a = stats.computed_tokens,
                           "preemptions"_a = stats.preemptions, "prompt_tokens"_a = stats.prompt_tokens,
                           "cached_tokens"_a = stats.cached_tokens, "generated_tokens"_a = stats.generated_tokens,
                           "drafted_tokens"_a = stats.drafted_tokens, "accepted_tokens"_a = stats.accepted_tokens,
                           "running_sequences"_a = stats.running_sequences,
                           "waiting_sequences"_a = stats.waiting_sequences, "used_pages"_a = stats.used_pages,
                           "cached_pages"_a = stats.cached_pages, "total_pages"_a = stats.total_pages);
}

nb::list take_log(const EngineHandle& handle) {
  nb::list lines;
  for (const std::string& line : handle.shared->take_log()) lines.append(message_of(line));
  return lines;
}

nb::list take_downloads(const EngineHandle& handle) {
  nb::list downloads;
  for (const auto& [file, done, total] : handle.shared->take_downloads()) {
    downloads.append(nb::make_tuple(message_of(file), done, total));
  }
  return downloads;
}

std::vector<Stream> submit(const EngineHandle& handle, const std::vector<Request>& requests) {
  return with_engine(handle, [&](Engine& engine) { return engine.submit(requests); });
}

std::vector<TokenId> tokenize(const EngineHandle& handle, const Request& request) {
  return with_engine(handle, [&](Engine& engine) { return tokenizer_of(engine).encode_prompt(request); });
}

std::string detokenize(const EngineHandle& handle, const Request& request) {
  const auto* ids = std::get_if<std::vector<TokenId>>(&request.prompt);
  if (ids == nullptr) refuse_param("token_ids", "token_ids must be token ids, not text");
  return with_engine(handle, [&](Engine& engine) {
    const int vocabulary = std::max(engine.info().vocabulary, engine.info().prompt_vocabulary);
    for (const TokenId id : *ids) {
      if (id < 0 || id >= vocabulary) {
        refuse_param("token_ids", "token_ids holds {}, but the model's ids run from 0 to {}", id, vocabulary - 1);
      }
    }
    return tokenizer_of(engine).decode(*ids);
  });
}

void bind_options(nb::module_& module) {
  module.def("engine_options", [] {
    nb::list options;
    for (const EngineOption& option : engine_options()) options.append(nb::make_tuple(option.name, option.description));
    return options;
  });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_options(module);
  nb::class_<EngineHandle>(module, "Engine")
      .def("__init__",
           [](EngineHandle* self, const nb::bytes& model, const nb::bytes& options) {
             new (self)
                 EngineHandle{SharedEngine::open(std::string(view_of(model)), parse_engine_options(view_of(options)))};
           })
      .def("wait_for_load",
           [](const EngineHandle& self) { return without_gil([&] { return self.shared->wait_for_load(kPatience); }); })
      .def("take_log", &take_log)
      .def("take_downloads", &take_downloads)
      .def("info", &info_of)
      .def("stats", &stats_of)
      .def("failed",
           [](const EngineHandle& self) { return with_engine(self, [](Engine& engine) { return engine.failed(); }); })
      .def("submit", &submit)
      .def("tokenize", &tokenize)
      .def("detokenize", &detokenize)
      .def("close", [](const EngineHandle& self) { without_gil([&] { self.shared->close(); }); });
}

}  // namespace unspool::python
