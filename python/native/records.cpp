// The library's reports and errors as instances of the package's Python classes.

#include "base/settings.hpp"
#include "bindings.hpp"
#include "convert.hpp"

namespace longarm::python {
namespace {

/// Maps each class's name to what makes one from keyword arguments. It is never freed.
nb::handle makers;

struct Field {
  template <class Value>
  Field(const char* its_name, const Value& its_value) : name(its_name) {
    if constexpr (std::is_same_v<Value, bool>) {
      value = nb::bool_(its_value);
    } else if constexpr (std::is_base_of_v<nb::object, Value>) {
      value = its_value;
    } else {
      value = to_python(its_value);
    }
  }

  const char* name;
  nb::object value;
};

nb::object record(const char* type, std::initializer_list<Field> fields) {
  nb::dict keywords;
  for (const Field& field : fields) keywords[field.name] = field.value;
  const nb::object maker = makers[type];
  const nb::tuple no_others;
  return checked(park_at_exit([&] { return PyObject_Call(maker.ptr(), no_others.ptr(), keywords.ptr()); }));
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    try {
      const nb::object raised =
          record("Error", {{"number", static_cast<std::uint64_t>(error.errc())},
                           {"message", std::string_view(error.what())},
                           {"may_have_run", error.may_have_run()},
                           {"needed", error.errc() == Errc::output_too_small ? error.needed() : 0}});
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    } catch (nb::python_error& instead) {  // Such as a KeyboardInterrupt while the exception was being made.
      instead.restore();
    }
  }
}

}  // namespace

nb::object to_python(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::object to_python(Transport transport) { return to_python(to_string(transport)); }

nb::object to_python(const RegionInfo& region) {
  return record(
      "RegionInfo",
      {{"name", region.name},
       {"size", region.size},
       {"writable", region.access == Access::read_write},
       {"id", region.id},
       {"digest", region.digest},
       {"on_gpu", region.on_gpu},
       {"executable", region.executable},
       {"published", nb::float_(std::chrono::duration<double>(region.published.time_since_epoch()).count())}});
}

nb::object to_python(const LinkInfo& link) {
  return record("LinkInfo", {{"address", link.address},
                             {"transport", link.transport},
                             {"device", link.device},
                             {"up", link.up},
                             {"bytes", link.bytes}});
}

nb::object to_python(const ConnectionInfo& connection) {
  return record("ConnectionInfo", {{"peer", connection.peer},
                                   {"transport", connection.transport},
                                   {"device", connection.device},
                                   {"fallback_reason", connection.fallback_reason},
                                   {"connected", connection.connected},
                                   {"read_depth", connection.read_depth},
                                   {"server_read_depth", connection.server_read_depth},
                                   {"queue_depth", connection.queue_depth},
                                   {"credits", connection.credits},
                                   {"max_payload", connection.max_payload},
                                   {"server_id", connection.server_id},
                                   {"gpu_way", connection.gpu_way},
                                   {"shared_memory", connection.shared_memory},
                                   {"links", connection.links},
                                   {"token", connection.token}});
}

nb::object to_python(const ResourceUse& use) {
  return record("ResourceUse", {{"used", use.used}, {"limit", use.limit}});
}

nb::object to_python(const DeviceStatus& device) {
  return record("DeviceStatus", {{"name", device.name},
                                 {"transport", device.transport},
                                 {"up", device.up},
                                 {"queue_pairs", device.queue_pairs},
                                 {"registrations", device.registrations},
                                 {"windows", device.windows},
                                 {"completion_queues", device.completion_queues},
                                 {"shared_receive_queues", device.shared_receive_queues},
                                 {"registered_bytes", device.registered_bytes},
                                 {"registrations_made", device.registrations_made},
                                 {"gpu_way", device.gpu_way}});
}

nb::object to_python(const ListenerInfo& listener) {
  return record("ListenerInfo",
                {{"address", listener.address}, {"transport", listener.transport}, {"device", listener.device}});
}

nb::object to_python(const ServerCounters& counters) {
  return record("ServerCounters", {{"connections_accepted", counters.connections_accepted},
                                   {"refused_full", counters.refused_full},
                                   {"refused_unauthenticated", counters.refused_unauthenticated},
                                   {"refused_other", counters.refused_other},
                                   {"clients_dropped", counters.clients_dropped},
                                   {"calls", counters.calls},
                                   {"calls_failed", counters.calls_failed},
                                   {"call_input_bytes", counters.call_input_bytes},
                                   {"call_output_bytes", counters.call_output_bytes},
                                   {"atomics", counters.atomics},
                                   {"requests_refused", counters.requests_refused}});
}

nb::object to_python(const TokenUse& token) {
  return record("TokenUse", {{"name", token.name}, {"counters", token.counters}});
}

nb::object to_python(const RegionUse& use) {
  return record("RegionUse", {{"token", use.token},
                              {"name", use.name},
                              {"opens", use.opens},
                              {"atomics", use.atomics},
                              {"reads", use.reads},
                              {"read_bytes", use.read_bytes},
                              {"writes", use.writes},
                              {"written_bytes", use.written_bytes}});
}

nb::object to_python(const HeldRegion& held) {
  return record("HeldRegion", {{"region", held.region}, {"holders", held.holders}});
}

nb::object to_python(const ServerStatus& status) {
  return record("ServerStatus", {{"version", status.version},
                                 {"name", status.name},
                                 {"id", status.id},
                                 {"uptime", nb::float_(std::chrono::duration<double>(status.uptime).count())},
                                 {"threads", status.threads},
                                 {"max_clients", status.max_clients},
                                 {"offers_local", status.offers_local},
                                 {"needs_token", status.needs_token},
                                 {"call_input", status.call_input},
                                 {"counters", status.counters},
                                 {"listeners", status.listeners},
                                 {"regions", status.regions},
                                 {"clients", status.clients},
                                 {"devices", status.devices},
                                 {"held", status.held},
                                 {"buffer_bytes", status.buffer_bytes},
                                 {"tokens", status.tokens},
                                 {"use", status.use}});
}

nb::object to_python(const ClientStatus& status) {
  return record("ClientStatus", {{"connections", status.connections}, {"devices", status.devices}});
}

nb::object to_python(const ServiceInfo& service) {
  return record("ServiceInfo",
                {{"name", service.name}, {"server_id", service.server_id}, {"addresses", service.addresses}});
}

nb::object to_python(const PortInfo& port) {
  return record("PortInfo", {{"number", port.number},
                             {"active", port.active},
                             {"state", port.state},
                             {"link_layer", port.link_layer},
                             {"mtu", port.mtu},
                             {"interface", port.interface},
                             {"addresses", port.addresses}});
}

nb::object to_python(const DeviceInfo& device) {
  nb::dict limits;
  for (const LimitField& limit : limit_fields()) {
    limits[to_python(limit.name)] = to_python((device.limits.*limit.field).value_or(0));
  }
  return record("DeviceInfo", {{"name", device.name}, {"limits", limits}, {"ports", device.ports}});
}

nb::object to_python(const StoreStatus& store) {
  return record("StoreStatus", {{"name", store.name},
                                {"capacity", store.capacity},
                                {"used", store.used},
                                {"keys", store.keys},
                                {"max_keys", store.max_keys},
                                {"puts", store.puts},
                                {"evictions", store.evictions},
                                {"hits", store.hits}});
}

nb::object to_python(const StoreServer& server) {
  return record("StoreServer", {{"address", server.address},
                                {"transport", server.transport ? to_python(*server.transport) : nb::none()},
                                {"problem", server.problem}});
}

void bind_records(nb::module_& module) {
  nb::dict table;
  module.attr("makers") = table;
  makers = table.release();
  nb::register_exception_translator(translate_error);
  module.def("devices", [] { return to_python(without_gil(devices)); });
}

}  // namespace longarm::python
