// Embedding and reranking.

#include <utility>

#include "bindings.h"
#include "notifier.h"

namespace unspool::python {
namespace {

struct TextsHandle {
  PendingTexts pending;
};

/// Each text is bytes or a list of ints.
std::vector<Prompt> prompts_of(const nb::list& texts) {
  std::vector<Prompt> prompts;
  prompts.reserve(texts.size());
  for (const nb::handle text : texts) {
    if (nb::isinstance<nb::bytes>(text)) {
      prompts.emplace_back(std::string(view_of(nb::borrow<nb::bytes>(text))));
    } else {
      prompts.emplace_back(nb::cast<std::vector<TokenId>>(text));
    }
  }
  return prompts;
}

std::optional<std::string> string_of(const std::optional<nb::bytes>& bytes) {
  return bytes ? std::optional(std::string(view_of(*bytes))) : std::nullopt;
}

void start_options(TextOptions* self, const std::optional<nb::bytes>& prompt_prefix, const nb::bytes& prompt_name,
                   bool truncate, int max_prompt_tokens, int dimensions, std::optional<bool> normalize) {
  new (self) TextOptions{
      string_of(prompt_prefix), std::string(view_of(prompt_name)), truncate, max_prompt_tokens, dimensions, normalize};
}

void start_texts(TextsHandle* self, const EngineHandle& handle, const nb::list& texts,
                 const std::optional<nb::bytes>& query, const TextOptions& options, bool keeps_going) {
  const TextRequest request{prompts_of(texts), string_of(query), options, keeps_going, query ? "documents" : "texts"};
  const auto submit = [&](Engine& engine) { return engine.submit_texts(request); };
  new (self) TextsHandle{without_gil([&] { return handle.shared->use(submit); })};
}

/// The values, a row's length, each text's count of cut tokens, and the errors by index.
nb::tuple take_texts(TextsHandle& self) {
  const Embeddings result = self.pending.take();
  nb::list cuts;
  nb::dict errors;
  for (std::size_t index = 0; index < result.texts.size(); ++index) {
    cuts.append(result.texts[index].truncated_tokens);
    try {
      if (result.texts[index].error) std::rethrow_exception(result.texts[index].error);
    } catch (const Error& error) {
      errors[nb::int_(index)] = message_of(error.what());
    }
  }
  return nb::make_tuple(nb::bytearray(result.values.data(), result.values.size() * sizeof(float)), result.width, cuts,
                        errors);
}

}  // namespace

void bind_texts(nb::module_& module) {
  nb::class_<TextOptions>(module, "TextOptions")
      .def("__init__", &start_options, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<TextsHandle>(module, "Texts")
      .def("__init__", &start_texts, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("wait_for_end",
           [](const TextsHandle& self) { wait_until([&](auto timeout) { return self.pending.wait_for(timeout); }); })
      .def("on_end", [](TextsHandle& self, const Notifier& notifier,
                        std::uint64_t ticket) { self.pending.on_end(notifier.callback_for(ticket)); })
      // What is moved out is dropped, which cancels it. Nothing may use the handle afterwards.
      .def("close", [](TextsHandle& self) { const PendingTexts dropped = std::move(self.pending); })
      .def("take", &take_texts);
}

}  // namespace unspool::python
