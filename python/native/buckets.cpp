// Bucket, Upload, BucketHost and push.

#include <longarm/bucket.hpp>

#include "bindings.hpp"
#include "convert.hpp"
#include "operation.hpp"
#include "progress.hpp"

namespace longarm::python {
namespace {

using HeldBucket = Held<Bucket>;
using HeldUpload = Held<Upload>;

nb::object host_bucket(Held<Server>& server, nb::handle name, nb::handle capacity, nb::handle dir) {
  const std::string text = to_text(name, "a name");
  const std::uint64_t bytes = to_u64(capacity, "capacity");
  const BucketHostOptions options{to_text(dir, "dir")};
  return hold(without_gil([&] { return BucketHost(*server, text, bytes, options); }));
}

template <class ClientOrConnection>
nb::object make_bucket(const Held<ClientOrConnection>& way, nb::handle name) {
  const std::string text = to_text(name, "a bucket's name");
  return hold(without_gil([&] { return Bucket(*way, text); }));
}

nb::object put_file(const HeldBucket& bucket, nb::handle name, nb::handle data) {
  const std::string text = to_text(name, "a name");
  Memory memory = Memory::readable(data);
  const ConstBytes bytes = memory.bytes();
  return launch([&] { return bucket->async_put(text, bytes); }, just(std::move(memory)));
}

template <Operation<Upload> (Bucket::*start)(std::string_view, UploadOptions) const>
nb::object start_upload(const HeldBucket& bucket, nb::handle name, nb::handle size, bool executable) {
  const std::string text = to_text(name, "a name");
  const UploadOptions options{to_u64(size, "size"), executable};
  return launch([&] { return ((*bucket).*start)(text, options); }, as_held);
}

nb::object copy_files(const HeldBucket& bucket, nb::handle source, nb::handle target) {
  const std::string from = to_text(source, "a name");
  const std::string to = to_text(target, "a name");
  return launch([&] { return bucket->async_copy(from, to); });
}

nb::object remove_files(const HeldBucket& bucket, nb::handle name, bool recursive) {
  const std::string text = to_text(name, "a name");
  return launch([&] { return bucket->async_remove(text, recursive); }, as_python);
}

nb::object add_file(const HeldUpload& upload, nb::handle name, nb::handle data, bool executable) {
  const std::string text = to_text(name, "a name");
  Memory memory = Memory::readable(data);
  const ConstBytes bytes = memory.bytes();
  return launch([&] { return upload->async_put(text, bytes, executable); }, just(std::move(memory)));
}

nb::object append_pieces(const HeldUpload& upload, const nb::list& list) {
  std::vector<Memory> held;
  std::vector<ConstBytes> pieces;
  held.reserve(list.size());
  pieces.reserve(list.size());
  for (const nb::handle piece : list) pieces.emplace_back(held.emplace_back(Memory::readable(piece)).bytes());
  return launch([&] { return upload->async_append(std::move(pieces)); }, std::move(held));
}

nb::object start_push(const Held<Client>& client, nb::handle path, nb::handle location, const Progress& progress) {
  const std::string source = to_text(path, "a path");
  const std::string text = to_text(location, "a location");
  return launch([&] { return async_push(*client, source, text, {progress.recorder()}); }, as_python);
}

}  // namespace

void bind_buckets(nb::module_& module) {
  const auto any = nb::arg().none();
  module.attr("max_uploads_per_connection") = max_uploads_per_connection;
  module.def("host_bucket", host_bucket, nb::arg(), any, any, any);
  module.def("open_bucket", make_bucket<Client>, nb::arg(), any);
  module.def("bucket_on", make_bucket<Connection>, nb::arg(), any);
  module.def("push", start_push, nb::arg(), any, any, nb::arg());
  nb::class_<HeldBucket>(module, "Bucket")
      .def("name", [](const HeldBucket& self) { return to_python(self->name()); })
      .def("connection", [](const HeldBucket& self) { return hold(self->connection()); })
      .def("put", put_file, any, any)
      .def("create", start_upload<&Bucket::async_create>, any, any, nb::arg())
      .def("upload", start_upload<&Bucket::async_upload>, any, any, nb::arg())
      .def("copy", copy_files, any, any)
      .def("remove", remove_files, any, nb::arg());
  nb::class_<HeldUpload>(module, "Upload")
      .def("put", add_file, any, any, nb::arg())
      .def("append", append_pieces)
      .def("commit", [](const HeldUpload& self) { return launch([&] { return self->async_commit(); }); })
      .def("commit_if_new",
           [](const HeldUpload& self) {
             return launch([&] { return self->async_commit_if_new(); },
                           [](bool is_new) -> nb::object { return nb::bool_(is_new); });
           })
      .def("abort", [](const HeldUpload& self) { without_gil([&] { self->abort(); }); });
  nb::class_<Held<BucketHost>>(module, "BucketHost").def("status", [](const Held<BucketHost>& self) {
    return to_python(without_gil([&] { return self->status(); }));
  });
}

}  // namespace longarm::python
