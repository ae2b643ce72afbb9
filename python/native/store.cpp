// Store and StoreHost. Keys come as bytes.

#include <longarm/gpu.hpp>
#include <longarm/store.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "operation.hpp"

namespace longarm::python {
namespace {

using HeldStore = Held<Store>;

std::vector<std::string> to_keys(const nb::list& keys) { return to_texts(keys, "a key"); }

template <class Item, class Convert>
nb::object to_list(const std::vector<std::optional<Item>>& items, const Convert& convert) {
  nb::list list;
  for (const std::optional<Item>& item : items) list.append(item ? convert(*item) : nb::none());
  return list;
}

nb::object to_sizes(const std::vector<Store::Size>& sizes) {
  return to_list(sizes, [](std::uint64_t size) { return to_python(size); });
}

nb::object to_values(const std::vector<std::optional<std::string>>& values) {
  return to_list(values, [](const std::string& value) {
    const NewBytes copy(value.size());
    without_gil_if_bulk(value.size(), [&] { copy_bytes(copy.bytes, value); });
    return copy.object;
  });
}

/// From pairs of key and memory, which goes into `held`.
template <class Item>
std::vector<Item> to_items(const nb::list& pairs, Memory (*hold_memory)(nb::handle), std::vector<Memory>& held) {
  std::vector<Item> items;
  items.reserve(pairs.size());
  held.reserve(pairs.size());
  for (const nb::handle pair : pairs) {
    items.push_back({to_text(pair[0], "a key"), held.emplace_back(hold_memory(pair[1])).bytes()});
  }
  return items;
}

nb::object open_store(const Held<Client>& client, nb::handle location, nb::handle timeout, nb::handle remembered) {
  const std::string text = to_text(location, "a location");
  const StoreOptions options{to_duration(timeout, "server_timeout"), to_u64(remembered, "remembered_keys")};
  return launch([&] { return Store::async_open(*client, text, options); }, as_held);
}

nb::object put_values(const HeldStore& store, const nb::list& pairs, nb::handle ttl) {
  PutOptions options;
  if (!ttl.is_none()) options.ttl = to_duration(ttl, "ttl");
  std::vector<Memory> held;
  const auto items = to_items<KeyValue>(pairs, Memory::readable, held);
  return launch([&] { return store->async_put_many(items, options); }, std::move(held));
}

nb::object get_values_into(const HeldStore& store, const nb::list& pairs) {
  std::vector<Memory> held;
  const auto items = to_items<KeyBuffer>(pairs, Memory::writable, held);
  return launch([&] { return store->async_get_many(items); }, to_sizes, std::move(held));
}

nb::object get_values(const HeldStore& store, const nb::list& list) {
  const std::vector<std::string> keys = to_keys(list);
  return launch([&] { return store->async_get_many(keys); }, to_values);
}

nb::object get_sizes(const HeldStore& store, const nb::list& list) {
  const std::vector<std::string> keys = to_keys(list);
  return launch([&] { return store->async_size_many(keys); }, to_sizes);
}

nb::object erase_key(const HeldStore& store, nb::handle object) {
  const std::string key = to_text(object, "a key");
  return launch([&] { return store->async_erase(key); }, [](bool erased) -> nb::object { return nb::bool_(erased); });
}

nb::object host_store(Held<Server>& server, nb::handle name, nb::handle capacity, nb::handle max_keys, bool immutable,
                      nb::handle copies, const nb::bytes& dir, nb::handle disk) {
  const std::string text = to_text(name, "a name");
  const std::uint64_t bytes = to_u64(capacity, "capacity");
  StoreHostOptions options{.immutable = immutable,
                           .copies = static_cast<unsigned>(std::min<std::uint64_t>(to_u64(copies, "copies"), UINT_MAX)),
                           .dir = to_text(dir, "dir"),
                           .disk = to_u64(disk, "disk")};
  if (!max_keys.is_none()) options.max_keys = to_u64(max_keys, "max_keys");
  return hold(without_gil([&] { return StoreHost(*server, text, bytes, options); }));
}

nb::object list_stores(const Held<Connection>& server, nb::handle timeout) {
  const WaitOptions options = to_wait(timeout);
  return launch([&] { return async_stores(*server, options); }, as_python);
}

}  // namespace

void bind_store(nb::module_& module) {
  const auto any = nb::arg().none();
  module.attr("max_value_size") = max_value_size;
  module.def("open_store", open_store, nb::arg(), any, any, any);
  module.def("host_store", host_store, nb::arg(), any, any, any, nb::arg(), any, nb::arg(), any);
  module.def("stores", list_stores, nb::arg(), any);
  nb::class_<HeldStore>(module, "Store")
      .def("put", put_values, nb::arg(), any)
      .def("get", get_values)
      .def("get_into", get_values_into)
      .def("sizes", get_sizes)
      .def("erase", erase_key)
      .def("servers", [](const HeldStore& self) { return to_python(without_gil([&] { return self->servers(); })); })
      .def("close", [](const HeldStore& self) { without_gil([&] { self->close(); }); });
  nb::class_<Held<StoreHost>>(module, "StoreHost").def("status", [](const Held<StoreHost>& self) {
    return to_python(without_gil([&] { return self->status(); }));
  });
}

}  // namespace longarm::python
