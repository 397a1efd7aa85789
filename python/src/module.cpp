#include <cstdlib>

#include "bindings.h"
#include "notifier.h"
#include "unspool/error.h"
#include "unspool/version.h"

namespace unspool::python {
namespace {

template <class... Arguments>
void set_error(const char* name, const Error& error, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("unspool._errors").attr(name);
  PyErr_SetObject(type.ptr(), type(message_of(error.what()), arguments...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    set_error("InputError", error, error.param().empty() ? nb::object(nb::none()) : message_of(error.param()));
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

const char* kind_name(RequestField::Kind kind) {
  using enum RequestField::Kind;
  switch (kind) {
    case kInteger: return "integer";
    case kNumber: return "number";
    case kBoolean:
    case kSwitch: return "boolean";
    case kText: return "text";
    case kNeutralOnly: return "neutral_only";
    default: return "other";
  }
}

void bind_request(nb::module_& module) {
  module.def("request_fields", [] {
    nb::list fields;
    for (const RequestField& field : request_fields()) {
      fields.append(nb::make_tuple(field.name, kind_name(field.kind), field.description));
    }
    return fields;
  });
  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def("updated", [](const Request& base, const nb::bytes& json) { return parse_request(view_of(json), base); });
}

void bind_all(nb::module_& module) {
  // A daemon thread may rightly hold a model to the end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  // Registered so late, it precedes every static destructor. An uncaught Ctrl-C ends the process without waiting for
  // it.
  Py_AtExit([] { std::atexit(SharedEngine::end_all); });

  module.def("version", &version);
  nb::class_<Notifier>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", &Notifier::fileno)
      .def("take", &Notifier::take);
  bind_request(module);
  bind_stream(module);
  bind_engine(module);
  bind_texts(module);
  bind_service(module);
  bind_guard(module);
}

}  // namespace
}  // namespace unspool::python

NB_MODULE(_engine, extension) { unspool::python::bind_all(extension); }  // NOLINT(performance-unnecessary-value-param)
