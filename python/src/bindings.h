#pragma once

// Every file sees the same conversions.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string_view>

#include "gil.h"
#include "shared_engine.h"

namespace unspool::python {

/// Python's `Engine`.
struct EngineHandle {
  std::shared_ptr<SharedEngine> shared;
};

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

inline nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

/// For a message, which may quote bytes that are not UTF-8.
inline nb::object message_of(std::string_view text) { return bytes_of(text).attr("decode")("utf-8", "replace"); }

void bind_engine(nb::module_& module);
void bind_stream(nb::module_& module);
void bind_texts(nb::module_& module);
void bind_service(nb::module_& module);
void bind_guard(nb::module_& module);

}  // namespace unspool::python
