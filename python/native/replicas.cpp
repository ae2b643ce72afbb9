// Replicas, and copies of what they hold.

#include <longarm/replicas.hpp>

#include "bindings.hpp"
#include "progress.hpp"
#include "transfers.hpp"

namespace longarm::python {
namespace {

using HeldReplicas = Held<Replicas>;

nb::object open_replicas(const Held<Client>& client, nb::handle location, nb::handle wait, nb::handle timeout,
                         nb::handle after) {
  const std::string text = to_text(location, "a location");
  const OpenOptions options = to_open(wait, timeout, after);
  return launch([&] { return Replicas::async_open(*client, text, options); }, as_held);
}

nb::object read_replica(const HeldReplicas& replicas, std::size_t index, nb::handle start, nb::handle size,
                        nb::handle timeout) {
  const RegionInfo& region = replicas->regions().at(index);
  const std::uint64_t offset = to_u64(start, "offset");
  const WaitOptions options = to_wait(timeout);
  const NewBytes room = room_for_read(region, offset, size);
  return launch([&] { return replicas->async_read(region, offset, room.bytes, options); }, Filled{room.object});
}

/// Each item is a region's index, an offset, the memory to fill, and the dimensions.
nb::object read_many_replicas(const HeldReplicas& replicas, const nb::list& items, nb::handle timeout) {
  const WaitOptions options = to_wait(timeout);
  std::vector<Memory> held;
  std::vector<ReplicaExtent> extents;
  held.reserve(items.size());
  extents.reserve(items.size());
  for (const nb::handle item : items) {
    extents.push_back({to_u64(item[0], "a region"), to_u64(item[1], "offset"),
                       held.emplace_back(Memory::writable(item[2])).bytes(), to_strides(item[3])});
  }
  return launch([&] { return replicas->async_read_many(extents, options); }, std::move(held));
}

nb::object start_copy(const Held<Client>& client, nb::handle location, nb::handle listen, bool allow_anyone, bool wait,
                      const Progress& progress) {
  const std::string text = to_text(location, "a location");
  const CopyOptions options{to_texts(listen, "listen"), allow_anyone, wait, progress.recorder()};
  return launch([&] { return async_copy_regions(*client, text, options); },
                [](const std::map<std::string, Region>& regions) -> nb::object {
                  nb::dict copies;
                  for (const auto& [name, region] : regions) copies[to_python(name)] = hold(region);
                  return copies;
                });
}

nb::object start_sync(const Held<Client>& client, nb::handle location, nb::handle directory, bool delete_others,
                      bool wait, const Progress& progress) {
  const std::string text = to_text(location, "a location");
  const std::string path = to_text(directory, "a directory");
  return launch([&] { return async_sync(*client, text, path, {delete_others, wait, progress.recorder()}); }, as_python);
}

}  // namespace

void bind_replicas(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("open_replicas", open_replicas, nb::arg(), any, any, any, any);
  nb::class_<HeldReplicas>(module, "Replicas")
      .def("regions", [](const HeldReplicas& self) { return to_python(self->regions()); })
      .def("id", [](const HeldReplicas& self) { return self->id(); })
      .def("transport", [](const HeldReplicas& self) { return to_python(self->transport()); })
      .def("fallback_reason", [](const HeldReplicas& self) { return to_python(self->fallback_reason()); })
      .def("read", read_replica, nb::arg(), any, any, any)
      .def("read_many", read_many_replicas, nb::arg(), any)
      .def("close", [](const HeldReplicas& self) { without_gil([&] { self->close(); }); });

  nb::class_<Progress>(module, "Progress").def(nb::init<>()).def("counts", &Progress::counts);
  module.def("copy_regions", start_copy, nb::arg(), any, any, nb::arg(), nb::arg(), nb::arg());
  module.def("sync", start_sync, nb::arg(), any, any, nb::arg(), nb::arg(), nb::arg());
}

}  // namespace longarm::python
