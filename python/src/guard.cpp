// The server's checks of a request's head, for a transport that is written in Python.

#include "server/guard.h"

#include "base/lower_case.h"
#include "bindings.h"
#include "server/page/page.h"

namespace unspool::python {
namespace {

/// What the server answers without its service, if anything.
std::optional<server::Response> own_answer(const server::Guard& guard, const server::RequestHead& head) {
  if (auto refused = server::check_framing(head)) return refused;
  if (auto refused = guard.check_source(head)) return refused;
  if (auto preflight = server::answer_preflight(head)) return preflight;
  const std::string_view path = head.path();
  if (auto file = server::page_file(path)) return head.only_reads() ? std::move(file) : server::method_not_allowed();
  return path == "/health" && head.only_reads() ? std::nullopt : guard.check_key(head);
}

using Headers = std::vector<std::vector<nb::bytes>>;

/// `headers` are ASGI's.
server::RequestHead head_with(const Headers& headers) {
  server::RequestHead head;
  for (const auto& header : headers) {
    head.headers.emplace_back(lower_case(view_of(header.at(0))), view_of(header.at(1)));
  }
  return head;
}

/// Returns the client's name and its token for Copilot.
nb::tuple caller_of(const server::Guard& guard, const Headers& headers, std::string_view address) {
  const server::Caller caller = guard.caller_of(head_with(headers), address);
  return nb::make_tuple(caller.client, caller.copilot_token);
}

/// Returns the answer or None, and the CORS lines that go with any answer.
nb::tuple judge(const server::Guard& guard, const std::string& method, const nb::bytes& path,
                std::string_view http_version, const Headers& headers) {
  server::RequestHead head = head_with(headers);
  head.method = method;
  head.target = view_of(path);
  head.is_http_1_0 = http_version == "1.0";
  nb::object answer = nb::none();
  if (std::optional<server::Response> own = own_answer(guard, head)) {
    own->fit_to(head);
    answer = nb::make_tuple(own->status, std::string(own->content_type), bytes_of(own->headers), bytes_of(own->body));
  }
  return nb::make_tuple(answer, bytes_of(guard.cors_headers(head)));
}

void start_guard(server::Guard* self, const std::vector<std::string>& hosts, const std::vector<std::string>& origins,
                 const std::vector<std::string>& api_keys) {
  new (self) server::Guard({.api_keys = api_keys, .hosts = hosts, .origins = origins}, "localhost");
}

}  // namespace

void bind_guard(nb::module_& module) {
  nb::class_<server::Guard>(module, "Guard")
      .def("__init__", &start_guard)
      .def("judge", &judge)
      .def("caller_of", &caller_of);
}

}  // namespace unspool::python
