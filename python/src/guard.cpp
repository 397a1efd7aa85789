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

/// `headers` are ASGI's. Returns the answer or None, and the CORS lines that go with any answer.
nb::tuple judge(const server::Guard& guard, const std::string& method, const nb::bytes& path,
                std::string_view http_version, const std::vector<std::vector<nb::bytes>>& headers) {
  server::RequestHead head{
      .method = method, .target = std::string(view_of(path)), .is_http_1_0 = http_version == "1.0"};
  for (const auto& header : headers) {
    head.headers.emplace_back(lower_case(view_of(header.at(0))), view_of(header.at(1)));
  }
  nb::object answer = nb::none();
  if (const std::optional<server::Response> own = own_answer(guard, head)) {
    answer = nb::make_tuple(own->status, std::string(own->content_type), bytes_of(own->headers), bytes_of(own->body));
  }
  return nb::make_tuple(answer, bytes_of(guard.cors_headers(head)));
}

void start_guard(server::Guard* self, const std::vector<std::string>& hosts, const std::vector<std::string>& origins,
                 const std::string& api_key) {
  new (self) server::Guard({.api_key = api_key, .hosts = hosts, .origins = origins}, "localhost");
}

}  // namespace

void bind_guard(nb::module_& module) {
  nb::class_<server::Guard>(module, "Guard")
      .def("__init__", &start_guard)
      .def("judge", &judge)
      .def("copilot_token", &server::Guard::copilot_token);
}

}  // namespace unspool::python
