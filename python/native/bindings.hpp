#pragma once
// The parts of the module longarm._native. Their Python signatures are in longarm/_native/__init__.pyi.

#include "gil.hpp"

namespace longarm::python {

void bind_records(nb::module_& module);
void bind_events(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_client(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_replicas(nb::module_& module);
void bind_server(nb::module_& module);
void bind_store(nb::module_& module);
void bind_buckets(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace longarm::python
