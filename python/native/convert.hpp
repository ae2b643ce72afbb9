#pragma once
// Values on their way between Python and the library. A wrong type is a TypeError that names the argument.

#include <longarm/error.hpp>
#include <longarm/remote_region.hpp>
#include <longarm/status.hpp>
#include <longarm/store.hpp>

#include "gil.hpp"

namespace longarm::python {

/// Takes the result of a function of Python's C interface, which is null after an exception.
nb::object checked(PyObject* made);
[[noreturn]] void fail_type(const char* what, const char* expected, nb::handle given);

std::uint64_t to_u64(nb::handle number, const char* what);
/// From `str`, or from `bytes` as `os.fsencode` gives them.
std::string to_text(nb::handle text, const char* what);
/// From seconds, rounded up to a millisecond.
Duration to_duration(nb::handle seconds, const char* what);
/// From seconds, or None.
WaitOptions to_wait(nb::handle timeout);
OpenOptions to_open(nb::handle wait, nb::handle timeout, nb::handle after);
/// From pairs of count and stride.
std::vector<Stride> to_strides(nb::handle dimensions);
std::vector<std::string> to_texts(nb::handle texts, const char* what);

ClientOptions to_client_options(const nb::dict& keywords);
ServerOptions to_server_options(const nb::dict& keywords);

nb::object to_python(std::string_view text);
nb::object to_python(Transport transport);
inline nb::object to_python(std::uint64_t number) { return checked(PyLong_FromUnsignedLongLong(number)); }

// These give the classes of the same names in longarm/_status.py.
nb::object to_python(const RegionInfo& region);
nb::object to_python(const LinkInfo& link);
nb::object to_python(const ConnectionInfo& connection);
nb::object to_python(const ResourceUse& use);
nb::object to_python(const DeviceStatus& device);
nb::object to_python(const ListenerInfo& listener);
nb::object to_python(const ServerCounters& counters);
nb::object to_python(const TokenUse& token);
nb::object to_python(const RegionUse& use);
nb::object to_python(const HeldRegion& held);
nb::object to_python(const ServerStatus& status);
nb::object to_python(const ClientStatus& status);
nb::object to_python(const ServiceInfo& service);
nb::object to_python(const PortInfo& port);
nb::object to_python(const DeviceInfo& device);
nb::object to_python(const StoreStatus& store);
nb::object to_python(const StoreServer& server);

template <class Item>
nb::object to_python(const std::vector<Item>& items) {
  nb::list list;
  for (const Item& item : items) list.append(to_python(item));
  return list;
}

/// For `launch`.
inline constexpr auto as_python = [](const auto& value) { return to_python(value); };
inline constexpr auto as_held = [](auto handle) { return hold(std::move(handle)); };

}  // namespace longarm::python
