#pragma once

// Each adds the functions of one file to the module. unspool/_gpu.pyi describes them.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

namespace unspool::python {

void bind_tensor(nanobind::module_& module);
void bind_sort(nanobind::module_& module);
void bind_scan(nanobind::module_& module);
void bind_sample(nanobind::module_& module);
void bind_matmul(nanobind::module_& module);
void bind_embedding_bag(nanobind::module_& module);

}  // namespace unspool::python
