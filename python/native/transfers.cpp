// RemoteRegion.

#include "transfers.hpp"

#include <longarm/gpu.hpp>
#include <longarm/remote_region.hpp>

#include "bindings.hpp"

namespace longarm::python {
namespace {

using HeldRemote = Held<RemoteRegion>;

enum class Direction { read, write };

template <Direction direction>
Memory memory_for(nb::handle object) {
  return direction == Direction::read ? Memory::writable(object) : Memory::readable(object);
}

/// The longest `local` copy that runs on the calling thread, where nothing can interrupt it.
constexpr std::uint64_t longest_direct_copy = 16_MiB;

/// The fast path of `local`, with no operation. Returns false, having done nothing, if it doesn't apply.
template <Direction direction>
bool copy_directly(const HeldRemote& region, nb::handle start, nb::handle object) {
  const std::optional<Memory> memory = Memory::of(object, direction == Direction::read);
  if (!memory || memory->bytes().size() > longest_direct_copy || is_on_gpu(memory->bytes())) return false;
  const std::uint64_t offset = to_u64(start, "offset");
  const Bytes bytes = memory->bytes();
  without_gil_if_bulk(
      bytes.size(), [&] { direction == Direction::read ? region->read(offset, bytes) : region->write(offset, bytes); });
  return true;
}

/// The same for new bytes; None if it doesn't apply.
nb::object copy_to_bytes(const HeldRemote& region, nb::handle start, nb::handle size) {
  const std::uint64_t offset = to_u64(start, "offset");
  if ((size.is_none() ? region->size() : to_u64(size, "size")) > longest_direct_copy) return nb::none();
  const NewBytes room = room_for_read(region->info(), offset, size);
  without_gil_if_bulk(room.bytes.size(), [&] { region->read(offset, room.bytes); });
  return room.object;
}

nb::object read_to_bytes(const HeldRemote& region, nb::handle start, nb::handle size, nb::handle timeout) {
  const std::uint64_t offset = to_u64(start, "offset");
  const WaitOptions options = to_wait(timeout);
  const NewBytes room = room_for_read(region->info(), offset, size);
  return adopt(without_gil_if_bulk(room.bytes.size(), [&] { return region->async_read(offset, room.bytes, options); }),
               Filled{room.object});
}

template <Direction direction>
nb::object transfer_one(const HeldRemote& region, nb::handle start, nb::handle object, nb::handle timeout) {
  const std::uint64_t offset = to_u64(start, "offset");
  const WaitOptions options = to_wait(timeout);
  std::vector<Memory> held = just(memory_for<direction>(object));
  const Bytes bytes = held[0].bytes();
  auto operation = without_gil_if_bulk(bytes.size(), [&] {
    return direction == Direction::read ? region->async_read(offset, bytes, options)
                                        : region->async_write(offset, bytes, options);
  });
  return adopt(std::move(operation), as_none, std::move(held));
}

template <Direction direction>
nb::object transfer_many(const HeldRemote& region, const nb::list& pairs, nb::handle timeout) {
  const WaitOptions options = to_wait(timeout);
  std::vector<Memory> held;
  std::vector<Extent> extents;
  held.reserve(pairs.size());
  extents.reserve(pairs.size());
  for (const nb::handle pair : pairs) {
    extents.push_back({to_u64(pair[0], "offset"), held.emplace_back(memory_for<direction>(pair[1])).bytes()});
  }
  const std::span<const Extent> all(extents);
  return launch(
      [&] {
        return direction == Direction::read ? region->async_read_many(all, options)
                                            : region->async_write_many(all, options);
      },
      std::move(held));
}

template <Direction direction>
nb::object transfer_strided(const HeldRemote& region, nb::handle start, nb::handle dimensions, nb::handle object,
                            nb::handle timeout) {
  const std::uint64_t offset = to_u64(start, "offset");
  const std::vector<Stride> strides = to_strides(dimensions);
  const WaitOptions options = to_wait(timeout);
  std::vector<Memory> held = just(memory_for<direction>(object));
  const Bytes bytes = held[0].bytes();
  return launch(
      [&] {
        return direction == Direction::read ? region->async_read_strided(offset, strides, bytes, options)
                                            : region->async_write_strided(offset, strides, bytes, options);
      },
      std::move(held));
}

/// An atomic's operand. A negative one wraps around, as it does in C.
std::uint64_t to_word(nb::handle number, const char* what) {
  if (PyIndex_Check(number.ptr()) == 0) fail_type(what, "an integer", number);
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(checked(PyNumber_Index(number.ptr())).ptr(), &overflow);
  return overflow == 0 ? static_cast<std::uint64_t>(value) : to_u64(number, what);
}

nb::object add_atomically(const HeldRemote& region, nb::handle offset, nb::handle amount, nb::handle timeout) {
  return adopt(region->async_fetch_add(to_u64(offset, "offset"), to_word(amount, "amount"), to_wait(timeout)),
               as_python);
}

nb::object exchange_atomically(const HeldRemote& region, nb::handle offset, nb::handle expected, nb::handle desired,
                               nb::handle timeout) {
  return adopt(region->async_compare_exchange(to_u64(offset, "offset"), to_word(expected, "expected"),
                                              to_word(desired, "desired"), to_wait(timeout)),
               as_python);
}

Block view_region(const HeldRemote& region, nb::handle timeout) {
  std::shared_ptr<std::byte> start = without_gil([&, options = to_wait(timeout)] { return region->view(options); });
  const Bytes bytes(start.get(), region->size());
  return {std::move(start), bytes};
}

}  // namespace

void bind_transfers(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<HeldRemote>(module, "RemoteRegion")
      .def("info", [](const HeldRemote& self) { return to_python(self->info()); })
      .def("transport", [](const HeldRemote& self) { return to_python(self->transport()); })
      .def("fallback_reason", [](const HeldRemote& self) { return to_python(self->fallback_reason()); })
      .def("copy_into", copy_directly<Direction::read>, any, any)
      .def("copy_from", copy_directly<Direction::write>, any, any)
      .def("copy", copy_to_bytes, any, any)
      .def("read", read_to_bytes, any, any, any)
      .def("read_into", transfer_one<Direction::read>, any, any, any)
      .def("write", transfer_one<Direction::write>, any, any, any)
      .def("read_many", transfer_many<Direction::read>, nb::arg(), any)
      .def("write_many", transfer_many<Direction::write>, nb::arg(), any)
      .def("read_strided", transfer_strided<Direction::read>, any, any, any, any)
      .def("write_strided", transfer_strided<Direction::write>, any, any, any, any)
      .def("fetch_add", add_atomically, any, any, any)
      .def("compare_exchange", exchange_atomically, any, any, any, any)
      .def("view", view_region, any)
      .def("close", [](const HeldRemote& self) { without_gil([&] { self->close(); }); });
}

}  // namespace longarm::python
