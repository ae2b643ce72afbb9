#include <longarm/status.hpp>

#include "bindings.hpp"
#include "convert.hpp"

NB_MODULE(_native, module) {
  using namespace longarm::python;
  nb::set_leak_warnings(false);  // Daemon threads keep their objects past the interpreter's exit.
  module.attr("version") = to_python(longarm::version());
  bind_records(module);
  bind_events(module);
  bind_memory(module);
  bind_operations(module);
  bind_client(module);
  bind_transfers(module);
  bind_replicas(module);
  bind_server(module);
  bind_store(module);
  bind_buckets(module);
  nb::module_ weights = module.def_submodule("weights");
  bind_weights(weights);
}
