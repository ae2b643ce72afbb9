// Client, Connection and Folder. Only the asynchronous forms are bound; Python waits for them.

#include <longarm/client.hpp>
#include <longarm/gpu.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "operation.hpp"

namespace longarm::python {
namespace {

using HeldClient = Held<Client>;
using HeldConnection = Held<Connection>;
using HeldFolder = Held<Folder>;

nb::object connect_to(const HeldClient& client, nb::handle address, nb::handle timeout) {
  const std::string text = to_text(address, "an address");
  const WaitOptions options = to_wait(timeout);
  return launch([&] { return client->async_connect(text, options); }, as_held);
}

nb::object connect_to_server(const HeldClient& client, nb::handle server, nb::handle timeout) {
  const ServiceInfo entry{to_text(server.attr("name"), "name"), to_u64(server.attr("server_id"), "server_id"),
                          to_texts(server.attr("addresses"), "addresses")};
  const WaitOptions options = to_wait(timeout);
  return launch([&] { return client->async_connect(entry, options); }, as_held);
}

nb::object list_services(const HeldClient& client, nb::handle prefix, nb::handle wait_for, nb::handle timeout) {
  const std::string text = to_text(prefix, "prefix");
  const ServiceOptions options{to_u64(wait_for, "wait_for"), to_wait(timeout).timeout};
  return launch([&] { return client->async_services(text, options); }, as_python);
}

Block pin_memory(const HeldClient& client, nb::handle object) {
  Memory memory = Memory::writable(object);
  const Bytes bytes = memory.bytes();
  std::shared_ptr<const void> owner = std::move(memory).into_owner();
  return to_block(without_gil([&] { return client->pin(bytes, std::move(owner)); }));
}

template <auto async_open>
nb::object open_by_name(const HeldConnection& connection, nb::handle name, nb::handle wait, nb::handle timeout,
                        nb::handle after) {
  const std::string text = to_text(name, "a name");
  const OpenOptions options = to_open(wait, timeout, after);
  return launch([&] { return ((*connection).*async_open)(text, options); }, as_held);
}

template <auto async_report>
nb::object ask_for_report(const HeldConnection& connection, nb::handle timeout) {
  const WaitOptions options = to_wait(timeout);
  return launch([&] { return ((*connection).*async_report)(options); }, as_python);
}

/// `output` is the memory to fill, or else how many bytes to make room for.
/// The value is the result and then, respectively, the output's size or the output.
nb::object call_method(const HeldConnection& connection, nb::handle method, nb::handle args, nb::handle input,
                       nb::handle output, nb::handle timeout) {
  const std::string name = to_text(method, "a method");
  const Memory arguments = Memory::readable(args);
  std::vector<Memory> held = just(Memory::readable(input));
  CallOptions options{.input = held[0].bytes(), .timeout = to_wait(timeout).timeout};
  nb::object space;
  if (PyLong_Check(output.ptr())) {
    const NewBytes made(to_u64(output, "output"));
    options.output = made.bytes;
    space = made.object;
  } else {
    options.output = held.emplace_back(Memory::writable(output)).bytes();
  }
  const auto convert = [space, room = options.output.size()](const Reply& reply) -> nb::object {
    const nb::bytes result(reply.result.data(), reply.result.size());
    if (!space.is_valid()) return nb::make_tuple(result, reply.output.size());
    if (reply.output.size() == room) return nb::make_tuple(result, space);
    const NewBytes filled(reply.output.size());
    without_gil_if_bulk(reply.output.size(), [&] { copy_bytes(filled.bytes, reply.output); });
    return nb::make_tuple(result, filled.object);
  };
  auto operation = without_gil_if_bulk(options.input.size(),
                                       [&] { return connection->async_call(name, arguments.bytes(), options); });
  return adopt(std::move(operation), convert, std::move(held));
}

nb::object open_in_folder(const HeldFolder& folder, nb::handle name, nb::handle timeout) {
  const std::string text = to_text(name, "a name");
  const WaitOptions options = to_wait(timeout);
  return launch([&] { return folder->async_open(text, options); }, as_held);
}

}  // namespace

void bind_client(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<HeldClient>(module, "Client")
      .def("__init__",
           [](HeldClient* self, const nb::dict& keywords) {
             const ClientOptions options = to_client_options(keywords);
             new (self) HeldClient(without_gil([&] { return Client(options); }));
           })
      .def("connect", connect_to, any, any)
      .def("connect_to_server", connect_to_server, any, any)
      .def("services", list_services, any, any, any)
      .def("allocate",
           [](const HeldClient& self, nb::handle size) {
             return to_block(without_gil([&, bytes = to_u64(size, "size")] { return self->allocate(bytes); }));
           })
      .def("pin", pin_memory)
      .def("fd", [](const HeldClient& self) { return self->fd(); })
      .def("poll", [](const HeldClient& self) { without_gil([&] { self->poll(); }); })
      .def("wait",
           [](const HeldClient& self, nb::handle timeout) {
             without_gil([&, limit = to_duration(timeout, "timeout")] { self->wait(limit); });
           })
      .def("status", [](const HeldClient& self) { return to_python(without_gil([&] { return self->status(); })); })
      .def("close", [](const HeldClient& self) { without_gil([&] { self->close(); }); });

  nb::class_<HeldConnection>(module, "Connection")
      .def("info", [](const HeldConnection& self) { return to_python(self->info()); })
      .def("open", open_by_name<&Connection::async_open>, any, any, any, any)
      .def("open_folder", open_by_name<&Connection::async_open_folder>, any, any, any, any)
      .def("call", call_method, any, any, any, any, any)
      .def("list", ask_for_report<&Connection::async_list>, any)
      .def("server_status", ask_for_report<&Connection::async_server_status>, any)
      .def("close", [](const HeldConnection& self) { without_gil([&] { self->close(); }); });

  nb::class_<HeldFolder>(module, "Folder")
      .def("name", [](const HeldFolder& self) { return to_python(self->name()); })
      .def("id", [](const HeldFolder& self) { return self->id(); })
      .def("regions", [](const HeldFolder& self) { return to_python(self->regions()); })
      .def("open", open_in_folder, any, any)
      .def("close", [](const HeldFolder& self) { without_gil([&] { self->close(); }); });
}

}  // namespace longarm::python
