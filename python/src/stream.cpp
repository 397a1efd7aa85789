// Results cross as tuples, of which unspool/_results.py makes its classes.
#include "bindings.h"
#include "notifier.h"

namespace unspool::python {
namespace {

nb::list list_of(const std::vector<std::vector<TokenLogprob>>& positions) {
  nb::list list;
  for (const std::vector<TokenLogprob>& tokens : positions) {
    nb::list alternatives;
    for (const TokenLogprob& token : tokens) alternatives.append(nb::make_tuple(token.id, token.logprob));
    list.append(alternatives);
  }
  return list;
}

std::optional<std::string_view> reason_name(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop: return "stop";
    case FinishReason::kLength: return "length";
    case FinishReason::kCancelled: return "cancelled";
    case FinishReason::kToolCalls: return "tool_calls";
    case FinishReason::kUnfinished: break;
  }
  return std::nullopt;
}

nb::tuple tuple_of(const Completion& choice) {
  nb::list calls;
  for (const ToolCall& call : choice.tool_calls)
    calls.append(nb::make_tuple(call.index, call.id, call.name, call.arguments));
  return nb::make_tuple(choice.text, choice.token_ids, choice.logprobs, list_of(choice.top_logprobs),
                        reason_name(choice.finish_reason), choice.score(), choice.reasoning, calls);
}

void wait_for_end(const Stream& stream) {
  wait_until([&](std::chrono::milliseconds timeout) { return stream.wait_for_result(timeout); });
}

nb::tuple result_of(const Stream& stream) {
  wait_for_end(stream);
  const Result result = stream.result();
  nb::list choices;
  for (const Completion& choice : result.choices) choices.append(tuple_of(choice));
  return nb::make_tuple(choices, result.prompt_token_ids, result.prompt_logprobs, list_of(result.prompt_top_logprobs),
                        result.seed, result.truncated_tokens, result.cached_tokens, result.timings.first_token_ms,
                        result.timings.total_ms);
}

nb::object next_of(Stream& stream) {
  // Another thread may take the event while this one waits for the GIL.
  while (!stream.wait_for_event({})) {
    wait_until([&](std::chrono::milliseconds timeout) { return stream.wait_for_event(timeout); });
  }
  const std::optional<Event> event = stream.next();
  if (!event) return nb::none();
  return nb::make_tuple(event->choice, tuple_of(event->delta));
}

}  // namespace

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def("is_refused", [](const Stream& self) { return self.choices() == 0; })
      .def("next", &next_of)
      .def("wait_for_end", &wait_for_end)
      .def("result", &result_of)
      .def("cancel", &Stream::cancel)
      .def("on_change", [](Stream& self, const Notifier& notifier,
                           std::uint64_t ticket) { self.on_change(notifier.callback_for(ticket)); })
      .def("on_end", [](Stream& self, const Notifier& notifier, std::uint64_t ticket) {
        self.on_end(notifier.callback_for(ticket));
      });
}

}  // namespace unspool::python
