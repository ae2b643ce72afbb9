#pragma once
// Values on their way between Python and the library. A wrong type is a TypeError that names the argument.

#include <longarm/error.hpp>
#include <longarm/remote_region.hpp>
#include <longarm/status.hpp>
#include <longarm/store.hpp>

#include "base/fields.hpp"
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
nb::object to_python(Encrypt encrypt);
inline nb::object to_python(std::uint64_t number) { return checked(PyLong_FromUnsignedLongLong(number)); }

inline nb::object to_python(std::same_as<bool> auto flag) { return nb::bool_(flag); }
nb::object to_python(const Limits& limits);
nb::object to_python(const std::map<std::string, std::string>& texts);
/// As seconds.
template <class Count, class Unit>
nb::object to_python(std::chrono::duration<Count, Unit> time) {
  return nb::float_(std::chrono::duration<double>(time).count());
}
inline nb::object to_python(std::chrono::system_clock::time_point time) { return to_python(time.time_since_epoch()); }
inline nb::object to_python(std::optional<Transport> transport) {
  return transport ? to_python(*transport) : nb::none();
}

template <class Item>
nb::object to_python(const std::vector<Item>& items);

/// Calls the maker that the package has registered for `type`.
nb::object make_record(const char* type, const nb::dict& keywords);

/// Gives the class of the same name in longarm/_status.py.
nb::object to_python(const Report auto& report) {
  nb::dict keywords;
  const char* type = fields(report, [&]<class Field>(const char* name, const Field& field, const auto&...) {
    if constexpr (std::is_same_v<Field, Access>) {
      keywords["writable"] = field == Access::read_write;
    } else {
      keywords[name] = to_python(field);
    }
  });
  return make_record(type, keywords);
}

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
