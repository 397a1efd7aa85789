#include "server/protocols/service.h"

#include <utility>

#include "bindings.h"
#include "notifier.h"

namespace unspool::python {
namespace {

/// The service refers to the engine, so it and its replies work only inside SharedEngine::use().
struct ServiceHandle {
  std::shared_ptr<SharedEngine> engine;
  std::shared_ptr<server::Service> service;
};

/// The GIL keeps a reply to one thread at a time.
class ReplyHandle {
 public:
  ReplyHandle(ServiceHandle owner, server::Reply reply) : owner_(std::move(owner)), reply_(std::move(reply)) {}

  nb::bytes poll() {
    std::string body;
    owner_.engine->use([&](Engine&) {
      if (reply_) reply_->poll(body);
    });
    return bytes_of(body);
  }

  nb::tuple head() const {
    if (!reply_ || reply_->status() == 0) return nb::make_tuple(0, "", false, "");
    return nb::make_tuple(reply_->status(), reply_->content_type(), reply_->streamed(), reply_->allow());
  }

  bool done() const { return !reply_ || reply_->done(); }

  void on_change(const Notifier& notifier, std::uint64_t ticket) {
    wake_ = notifier.callback_for(ticket);
    if (reply_) {
      reply_->on_change(wake_);
    } else {
      wake_();
    }
  }

  void close() {
    reply_.reset();
    if (wake_) wake_();
  }

 private:
  ServiceHandle owner_;
  std::optional<server::Reply> reply_;
  std::function<void()> wake_;
};

void start_service(ServiceHandle* self, const EngineHandle& handle, const std::string& name, const Request& defaults,
                   int editor_context, int choices, int prompts, int queue, const std::string& copilot_token,
                   bool share_cache) {
  const server::ServiceOptions options{.model_name = name,
                                       .defaults = defaults,
                                       .editor_context = editor_context,
                                       .limits = {.choices = choices, .prompts = prompts, .queue = queue},
                                       .copilot_token = copilot_token,
                                       .share_cache = share_cache};
  const auto start = [&](Engine& engine) { return std::make_shared<server::Service>(engine, options); };
  new (self) ServiceHandle{handle.shared, handle.shared->use(start)};
}

ReplyHandle handle_call(const ServiceHandle& self, const nb::bytes& method, const nb::bytes& target,
                        const nb::bytes& body, const nb::bytes& client, const std::string& copilot_token) {
  const server::Call call{.method = view_of(method),
                          .target = view_of(target),
                          .body = view_of(body),
                          .caller = {.client = std::string(view_of(client)), .copilot_token = copilot_token}};
  return {self, without_gil([&] { return self.engine->use([&](Engine&) { return self.service->handle(call); }); })};
}

}  // namespace

void bind_service(nb::module_& module) {
  module.def("error_body", [](int status, std::string_view code, std::string_view message, const nb::bytes& path) {
    return bytes_of(server::error_body(status, code, message, view_of(path)));
  });
  module.def("error_event", [](int status, std::string_view code, std::string_view message, const nb::bytes& path) {
    return bytes_of(server::error_event(status, code, message, view_of(path)));
  });
  nb::class_<ReplyHandle>(module, "Reply")
      .def("poll", &ReplyHandle::poll)
      .def("head", &ReplyHandle::head)
      .def("done", &ReplyHandle::done)
      .def("on_change", &ReplyHandle::on_change)
      .def("close", &ReplyHandle::close);
  nb::class_<ServiceHandle>(module, "Service")
      .def("__init__", &start_service)
      .def("handle", &handle_call)
      .def("queued", [](const ServiceHandle& self) { return self.service->queued(); });
}

}  // namespace unspool::python
