// Replicas, and copies of what they hold.

#include <atomic>
#include <longarm/replicas.hpp>

#include "bindings.hpp"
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

/// One `copy_regions`, which a thread runs while another watches it and may stop it.
class Copy {
 public:
  nb::dict run(const Held<Client>& client, nb::handle location, nb::handle listen, bool allow_anyone, bool wait) {
    const std::string text = to_text(location, "a location");
    const CopyOptions options{.listen = to_texts(listen, "listen"),
                              .allow_anyone = allow_anyone,
                              .wait = wait,
                              .progress = [this](std::uint64_t copied, std::uint64_t total) { note(copied, total); }};
    nb::dict copies;
    for (auto& [name, region] : without_gil([&] { return copy_regions(*client, text, options); })) {
      copies[to_python(name)] = hold(std::move(region));
    }
    return copies;
  }
  [[nodiscard]] nb::tuple progress() const { return nb::make_tuple(copied_.load(), total_.load()); }
  void stop() { stopped_ = true; }

 private:
  void note(std::uint64_t copied, std::uint64_t total) {
    if (stopped_) fail(Errc::cancelled, "the copy was given up");
    total_ = total;
    copied_ = copied;
  }

  std::atomic<std::uint64_t> copied_ = 0;
  std::atomic<std::uint64_t> total_ = 0;
  std::atomic<bool> stopped_ = false;
};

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

  nb::class_<Copy>(module, "Copy")
      .def(nb::init<>())
      .def("run", &Copy::run, nb::arg(), any, any, nb::arg(), nb::arg())
      .def("progress", &Copy::progress)
      .def("stop", &Copy::stop);
}

}  // namespace longarm::python
