// Python's arguments as the library's values and options.

#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "convert.hpp"

namespace longarm::python {
namespace {

std::string shown(nb::handle value) { return printable(to_text(nb::repr(value), "repr")); }

/// Takes options out of keyword arguments, and knows which of them it has been asked for.
class Keywords {
 public:
  Keywords(nb::handle given, const char* owner) : owner_(owner) {
    if (!PyDict_Check(given.ptr())) fail_type(owner, "a dict", given);
    given_ = nb::borrow<nb::dict>(given);
  }

  /// None, like no value, leaves the default.
  template <class Option>
  void get(const char* name, Option& option) {
    known_.emplace_back(name);
    const nb::object value = nb::borrow(PyDict_GetItemString(given_.ptr(), name));
    if (value.is_valid() && !value.is_none()) parse(value, name, option);
  }

  void refuse_others() const {
    for (const auto [key, value] : given_) {
      const std::string name = to_text(key, "an option's name");
      if (std::find(known_.begin(), known_.end(), name) != known_.end()) continue;
      throw nb::type_error(
          fmt::format("{} has no option {}; it has {}", owner_, quote(name), name_some(known_)).c_str());
    }
  }

 private:
  static void parse(nb::handle value, const char* name, std::string& option) { option = to_text(value, name); }
  static void parse(nb::handle value, const char* name, std::uint64_t& option) { option = to_u64(value, name); }
  static void parse(nb::handle value, const char* name, Duration& option) { option = to_duration(value, name); }
  static void parse(nb::handle value, const char* name, Transport& option) {
    option = parse_transport(to_text(value, name));
  }
  static void parse(nb::handle value, const char* name, Encrypt& option) {
    option = parse_encrypt(to_text(value, name));
  }
  static void parse(nb::handle value, const char* name, std::vector<std::string>& option) {
    option = to_texts(value, name);
  }
  static void parse(nb::handle value, const char* name, bool& option) {
    if (!PyLong_Check(value.ptr())) fail_type(name, "True or False", value);  // "no" must not count as true.
    option = to_u64(value, name) != 0;
  }
  static void parse(nb::handle value, const char* name, unsigned& option) {
    constexpr unsigned most = std::numeric_limits<unsigned>::max();
    const std::uint64_t number = to_u64(value, name);
    if (number > most) fail(Errc::invalid_argument, "{} is {}, but it can be {} at most", name, number, most);
    option = static_cast<unsigned>(number);
  }
  template <class Value>
  static void parse(nb::handle value, const char* name, std::optional<Value>& option) {
    parse(value, name, option.emplace());
  }
  static void parse(nb::handle value, const char* name, Limits& limits) {
    Keywords inner(value, name);
    for (const LimitField& limit : limit_fields()) inner.get(std::string(limit.name).c_str(), limits.*limit.field);
    inner.refuse_others();
  }
  static void parse(nb::handle value, const char* name, NetworkOptions& network) {
    Keywords inner(value, name);
    inner.get("traffic_class", network.traffic_class);
    inner.get("service_level", network.service_level);
    inner.get("ack_timeout", network.ack_timeout);
    inner.get("crc", network.crc);
    inner.refuse_others();
  }
  static void parse(nb::handle value, const char* name, NamedTokens& tokens) {
    if (!PyDict_Check(value.ptr())) fail_type(name, "a dict", value);
    for (const auto [key, rights] : nb::borrow<nb::dict>(value)) {
      NamedToken& token = tokens[to_text(key, "a token's name")];
      Keywords inner(rights, "a token");
      inner.get("secrets", token.secrets);
      inner.get("read", token.read);
      inner.get("write", token.write);
      inner.get("call", token.call);
      inner.get("register", token.register_as);
      inner.refuse_others();
    }
  }

  nb::dict given_;
  const char* owner_;
  std::vector<std::string> known_;
};

}  // namespace

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

void fail_type(const char* what, const char* expected, nb::handle given) {
  const std::string type = to_text(given.type().attr("__name__"), "a type's name");
  throw nb::type_error(fmt::format("{} must be {}, not {}", what, expected, type).c_str());
}

std::uint64_t to_u64(nb::handle number, const char* what) {
  if (!PyLong_CheckExact(number.ptr()) && PyIndex_Check(number.ptr()) == 0) fail_type(what, "an integer", number);
  const nb::object integer = checked(PyNumber_Index(number.ptr()));
  const std::uint64_t value = PyLong_AsUnsignedLongLong(integer.ptr());
  if (value == std::numeric_limits<std::uint64_t>::max() && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail(Errc::invalid_argument, "{} is {}, but it must be from 0 to 2**64 - 1", what, shown(integer));
  }
  return value;
}

std::string to_text(nb::handle text, const char* what) {
  if (PyBytes_Check(text.ptr())) {
    return {PyBytes_AsString(text.ptr()), static_cast<std::size_t>(PyBytes_Size(text.ptr()))};
  }
  if (!PyUnicode_Check(text.ptr())) fail_type(what, "a string", text);
  return to_text(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")), what);
}

std::vector<std::string> to_texts(nb::handle texts, const char* what) {
  if (!PyList_Check(texts.ptr()) && !PyTuple_Check(texts.ptr())) return {to_text(texts, what)};
  std::vector<std::string> all;
  for (const nb::handle text : texts) all.push_back(to_text(text, what));
  return all;
}

Duration to_duration(nb::handle seconds, const char* what) {
  constexpr double for_ever = 100.0 * 365 * 24 * 3600;
  const double value = PyFloat_AsDouble(seconds.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail_type(what, "a number of seconds", seconds);
  }
  if (std::isnan(value) || value < 0) fail(Errc::invalid_argument, "{} is {}, but it must be 0 or more", what, value);
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(value, for_ever)));
}

WaitOptions to_wait(nb::handle timeout) {
  return timeout.is_none() ? WaitOptions() : WaitOptions{to_duration(timeout, "timeout")};
}

OpenOptions to_open(nb::handle wait, nb::handle timeout, nb::handle after) {
  return {.wait = static_cast<bool>(nb::bool_(wait)),
          .timeout = to_wait(timeout).timeout,
          .after = after.is_none() ? 0 : to_u64(after, "after")};
}

std::vector<Stride> to_strides(nb::handle dimensions) {
  std::vector<Stride> strides;
  for (const nb::handle pair : dimensions) {
    if (PySequence_Check(pair.ptr()) == 0 || nb::len(pair) != 2) fail_type("a dimension", "(count, stride)", pair);
    strides.push_back({to_u64(pair[0], "a count"), to_u64(pair[1], "a stride")});
  }
  return strides;
}

ClientOptions to_client_options(const nb::dict& keywords) {
  ClientOptions options{.shared = true};
  Keywords given(keywords, "a client");
  given.get("token", options.token);
  given.get("transport", options.transport);
  given.get("encrypt", options.encrypt);
  given.get("timeout", options.timeout);
  given.get("registry", options.registry);
  given.get("wait_for_server", options.wait_for_server);
  given.get("read_depth", options.read_depth);
  given.get("queue_depth", options.queue_depth);
  given.get("call_depth", options.call_depth);
  given.get("max_keys", options.max_keys);
  given.get("all_links", options.all_links);
  given.get("streams", options.streams);
  given.get("limits", options.limits);
  given.get("network", options.network);
  given.refuse_others();
  return options;
}

ServerOptions to_server_options(const nb::dict& keywords) {
  ServerOptions options;
  Keywords given(keywords, "a server");
  given.get("listen", options.listen);
  given.get("token", options.token);
  given.get("tokens", options.tokens);
  given.get("allow_anyone", options.allow_anyone);
  given.get("name", options.name);
  given.get("registry", options.registry);
  given.get("transport", options.transport);
  given.get("encrypt", options.encrypt);
  given.get("host_registry", options.host_registry);
  given.get("threads", options.threads);
  given.get("blocking_threads", options.blocking_threads);
  given.get("max_clients", options.max_clients);
  given.get("read_depth", options.read_depth);
  given.get("max_payload", options.max_payload);
  given.get("client_quota", options.client_quota);
  given.get("total_quota", options.total_quota);
  given.get("payload_timeout", options.payload_timeout);
  given.get("limits", options.limits);
  given.get("network", options.network);
  given.refuse_others();
  check_at_least("blocking_threads", options.blocking_threads, 1);
  return options;
}

}  // namespace longarm::python
