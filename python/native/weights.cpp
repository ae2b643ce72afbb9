// longarm._native.weights. Tensors come as addresses, so whoever gives one keeps its memory alive.

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <chrono>
#include <longarm/weights.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "operation.hpp"

namespace longarm::python {
namespace {

/// Lets Ctrl-C end a publisher's wait for rank 0. Only the main thread handles signals, so no other takes the GIL here.
void handle_signals_while_waiting() {
  if (gettid() != getpid()) return;
  static std::chrono::steady_clock::time_point due;
  if (std::chrono::steady_clock::now() < due) return;
  const nb::gil_scoped_acquire gil;
  due = std::chrono::steady_clock::now() + 20ms;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// From tuples of name, dtype, shape, address, size, strides, start, step and whole.
template <class AnyTensor>
std::vector<AnyTensor> to_tensors(const nb::list& described) {
  using Fields = std::tuple<std::string, std::string, Shape, std::uintptr_t, std::size_t, Shape, Shape, Shape, Shape>;
  std::vector<AnyTensor> tensors;
  tensors.reserve(described.size());
  for (const nb::handle item : described) {
    auto [name, dtype, shape, address, size, strides, start, step, whole] = nb::cast<Fields>(item);
    tensors.push_back({.name = std::move(name),
                       .dtype = std::move(dtype),
                       .shape = std::move(shape),
                       .bytes = {reinterpret_cast<void*>(address), size},
                       .strides = std::move(strides),
                       .start = std::move(start),
                       .step = std::move(step),
                       .whole = std::move(whole)});
  }
  return tensors;
}

void bind_weights_reader(nb::module_& module) {
  using Self = const Held<Weights>&;
  nb::class_<WeightsVersion>(module, "Version")
      .def_prop_ro("number", &WeightsVersion::number)
      .def_prop_ro("run", &WeightsVersion::run)
      .def_prop_ro("id", &WeightsVersion::id);

  nb::class_<Held<Weights>>(module, "Weights")
      .def("keys",
           [](Self self) {
             nb::list names;
             for (const TensorInfo& tensor : self->tensors()) names.append(to_python(tensor.name));
             return names;
           })
      .def("tensor",
           [](Self self, nb::handle name) {
             const TensorInfo& tensor = self->tensor(to_text(name, "the name of a tensor"));
             return std::tuple(tensor.dtype, tensor.shape);
           })
      .def("metadata", [](Self self) { return self->metadata(); })
      .def("version", [](Self self) { return self->version(); })
      .def("transport", [](Self self) { return to_python(self->transport()); })
      .def(
          "load_into",
          [](Self self, const nb::list& described, nb::handle since, const nb::object& owner, bool convert) {
            const std::vector<Tensor> tensors = to_tensors<Tensor>(described);
            const LoadOptions options{
                .changed_since = since.is_none() ? WeightsVersion() : nb::cast<WeightsVersion>(since),
                .convert = convert};
            return launch([&] { return self->async_load_into(tensors, options); },
                          [owner](const std::vector<std::size_t>& loaded) { return to_python(loaded); });
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg() = false)
      .def("view",
           [](Self self, const std::string& name) {
             const std::shared_ptr<std::byte> start = without_gil([&] { return self->view(name); });
             return Block{.owner = start, .bytes = {start.get(), self->tensor(name).size}};
           })
      .def("close", [](Self self) { without_gil([&] { self->close(); }); });

  module.def("open", [](const Held<Client>& client, nb::handle location, bool wait) {
    const std::string text = to_text(location, "location");
    return launch([&] { return Weights::async_open(*client, text, {.wait = wait}); }, as_held);
  });

  nb::class_<Held<WeightsFollower>>(module, "Follower").def("next", [](Held<WeightsFollower>& self) {
    return launch([&] { return self->async_next(); }, as_held);
  });
  module.def("follow", [](const Held<Client>& client, nb::handle location, nb::handle timeout) {
    return hold(WeightsFollower(*client, to_text(location, "location"), {.timeout = to_wait(timeout).timeout}));
  });
}

void bind_weights_subscriber(nb::module_& module) {
  using Self = const Held<WeightsSubscriber>&;
  nb::class_<Held<WeightsSubscriber>>(module, "Subscriber")
      .def("wait",
           [](Self self, nb::handle timeout) {
             const Duration limit = to_duration(timeout, "timeout");
             return without_gil([&] { return self->wait(limit); });
           })
      .def("apply",
           [](Self self) -> nb::object {
             const std::optional<WeightsVersion> version = without_gil([&] { return self->apply(); });
             return version ? nb::cast(*version) : nb::none();
           })
      .def("set_tensors",
           [](Self self, const nb::list& described) {
             const std::vector<Tensor> tensors = to_tensors<Tensor>(described);
             without_gil([&] { self->set_tensors(tensors); });
           })
      .def("forget", [](Self self) { without_gil([&] { self->forget(); }); })
      .def("close", [](Self self) { without_gil([&] { self->close(); }); });

  module.def("subscribe", [](const Held<Client>& client, nb::handle location, const nb::list& described, bool convert,
                             bool reports_writes) {
    return hold(WeightsSubscriber(*client, to_text(location, "location"), to_tensors<Tensor>(described),
                                  {convert, reports_writes}));
  });
}

void bind_weights_publisher(nb::module_& module) {
  using Self = Held<WeightsPublisher>&;
  nb::class_<Held<WeightsPublisher>>(module, "Publisher")
      .def(
          "publish",
          [](Self self, const nb::list& described, std::uint64_t version, std::map<std::string, std::string> metadata) {
            const std::vector<ConstTensor> tensors = to_tensors<ConstTensor>(described);
            return without_gil([&] { return self->publish(tensors, {version, std::move(metadata)}); });
          })
      .def("close", [](Self self) { without_gil([&] { self->close(); }); });

  module.def(
      "publisher",
      [](Held<Server>& server, nb::handle name, nb::handle rank, nb::handle world_size, nb::handle keep, nb::handle run,
         nb::handle timeout, std::vector<std::string> may_differ, std::string dtype, bool patches) {
        const auto to_count = [](nb::handle number, const char* what) {
          return static_cast<unsigned>(std::min<std::uint64_t>(to_u64(number, what), UINT32_MAX));
        };
        const std::string text = to_text(name, "name");
        const PublisherOptions options{.rank = to_count(rank, "rank"),
                                       .world_size = to_count(world_size, "world_size"),
                                       .keep = to_count(keep, "keep"),
                                       .run = to_text(run, "run"),
                                       .timeout = to_duration(timeout, "timeout"),
                                       .while_waiting = handle_signals_while_waiting,
                                       .may_differ = std::move(may_differ),
                                       .dtype = std::move(dtype),
                                       .patches = patches};
        return hold(without_gil([&] { return WeightsPublisher(*server, text, options); }));
      },
      nb::keep_alive<0, 1>());
}

}  // namespace

void bind_weights(nb::module_& module) {
  bind_weights_reader(module);
  bind_weights_subscriber(module);
  bind_weights_publisher(module);
}

}  // namespace longarm::python
