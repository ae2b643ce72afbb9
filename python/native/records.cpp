// The library's reports and errors as instances of the package's Python classes.

#include "base/settings.hpp"
#include "bindings.hpp"
#include "convert.hpp"

namespace longarm::python {
namespace {

/// Maps each class's name to what makes one from keyword arguments. It is never freed.
nb::handle makers;

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    try {
      nb::dict keywords;
      keywords["number"] = static_cast<int>(error.errc());
      keywords["message"] = to_python(std::string_view(error.what()));
      keywords["origin"] = static_cast<int>(error.origin());
      keywords["may_have_run"] = error.may_have_run();
      keywords["needed"] = error.errc() == Errc::output_too_small ? error.needed() : 0;
      const nb::object raised = make_record("Error", keywords);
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

nb::object to_python(Encrypt encrypt) { return to_python(to_string(encrypt)); }

nb::object to_python(const Limits& limits) {
  nb::dict all;
  for (const LimitField& limit : limit_fields()) all[to_python(limit.name)] = (limits.*limit.field).value_or(0);
  return all;
}

nb::object to_python(const std::map<std::string, std::string>& texts) {
  nb::dict all;
  for (const auto& [key, value] : texts) all[to_python(key)] = to_python(value);
  return all;
}

nb::object make_record(const char* type, const nb::dict& keywords) {
  const nb::object maker = makers[type];
  const nb::tuple no_others;
  return checked(park_at_exit([&] { return PyObject_Call(maker.ptr(), no_others.ptr(), keywords.ptr()); }));
}

void bind_records(nb::module_& module) {
  nb::dict table;
  module.attr("makers") = table;
  makers = table.release();
  nb::register_exception_translator(translate_error);
  module.def("usual_origin",
             [](int number) { return static_cast<int>(Error(static_cast<Errc>(number), "").origin()); });
  module.def("devices", [] { return to_python(without_gil(devices)); });
}

}  // namespace longarm::python
