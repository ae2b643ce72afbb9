// Region, Server, and the queue that takes calls from the server's threads to Python's.

#include <condition_variable>
#include <deque>
#include <longarm/gpu.hpp>
#include <longarm/server.hpp>
#include <mutex>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "bindings.hpp"
#include "convert.hpp"
#include "operation.hpp"

namespace longarm::python {
namespace {

using HeldServer = Held<Server>;
using HeldMemory = Held<Region>;

Access to_access(bool writable) { return writable ? Access::read_write : Access::read; }

nb::object wrap_region(nb::handle object, bool writable) {
  Memory memory = writable ? Memory::writable(object) : Memory::readable(object);
  const Bytes bytes = memory.bytes();
  const std::shared_ptr<const void> owner = std::move(memory).into_owner();
  const auto wrap = [&] { return Region::wrap(bytes, to_access(writable), owner); };
  return hold(is_on_gpu(bytes) ? without_gil(wrap) : wrap());
}

/// A hidden block has the size alone.
Block region_block(const HeldMemory& region, bool readonly, bool hidden) {
  return {std::make_shared<Region>(*region), hidden ? Bytes(nullptr, region->size()) : region->bytes(), readonly};
}

/// A call that a Python handler has yet to answer. The GIL guards it.
class OpenCall {
 public:
  explicit OpenCall(Call call) : call_(make_process_owned<Call>(std::move(call))) {}

  [[nodiscard]] bool answered() const { return !call_; }
  [[nodiscard]] bool cancelled() const { return call_ && call_->cancelled(); }

  void reply(nb::handle result, nb::handle output) {
    const Memory small = Memory::readable(result);
    const Memory bulk = Memory::readable(output);
    const Buffer pinned = nb::isinstance<Block>(output) ? nb::cast<const Block&>(output).pinned : Buffer();
    const std::shared_ptr<Call> call = take();
    if (is_on_gpu(bulk.bytes())) return without_gil([&] { call->reply(small.bytes(), bulk.bytes()); });
    if (!pinned.empty()) return call->reply(small.bytes(), pinned);
    without_gil_if_bulk(bulk.bytes().size(), [&] { call->reply(small.bytes(), bulk.bytes()); });
  }

  void fail(nb::handle message) {
    const std::string text = to_text(message, "a message");
    take()->fail(text);
  }

 private:
  std::shared_ptr<Call> take() {
    if (forked_since(born_)) longarm::fail(Errc::invalid_argument, "a forked child can't answer its parent's call");
    if (!call_) longarm::fail(Errc::invalid_argument, "this call has been answered already");
    return std::move(call_);
  }

  std::shared_ptr<Call> call_;
  unsigned born_ = fork_generation();
};

/// The server's credits and quotas bound its length.
class WaitingCalls {
 public:
  void push(Call call) {
    std::unique_lock lock(mutex_);
    if (closed_) return call.fail("the server is stopping");
    calls_.push_back(std::move(call));
    lock.unlock();
    changed_.notify_one();
  }

  /// Waits for a call. Nothing once it is closed.
  std::optional<Call> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !calls_.empty(); });
    if (closed_) return std::nullopt;
    std::optional<Call> call = std::move(calls_.front());
    calls_.pop_front();
    return call;
  }

  void close() {
    std::deque<Call> dropped;
    const std::lock_guard lock(mutex_);
    closed_ = true;
    dropped.swap(calls_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Call> calls_;
  bool closed_ = false;
};

struct SharedCalls {
  std::shared_ptr<WaitingCalls> calls = make_process_owned<WaitingCalls>();
};

/// The call, its method, arguments, input, output space and token; or None once the queue is closed.
nb::object take_call(const SharedCalls& queue) {
  std::optional<Call> call = without_gil([&] { return queue.calls->pop(); });
  if (!call) return nb::none();
  const nb::object method = to_python(call->method());
  const nb::bytes args(call->args().text().data(), call->args().size());
  Block input = to_block(call->input());
  const std::uint64_t space = call->output_space();
  const nb::object token = to_python(call->token());
  return nb::make_tuple(OpenCall(std::move(*call)), method, args, std::move(input), space, token);
}

void publish_folder(HeldServer& server, nb::handle name, const nb::dict& contents) {
  std::map<std::string, Region> regions;
  for (const auto [key, region] : contents) regions.emplace(to_text(key, "a name"), *nb::cast<HeldMemory&>(region));
  without_gil([&, text = to_text(name, "a name")] { server->publish_folder(text, regions); });
}

void bind_regions(nb::module_& module) {
  nb::class_<HeldMemory>(module, "Region")
      .def_static("create",
                  [](nb::handle size, bool writable) {
                    const std::uint64_t bytes = to_u64(size, "size");
                    return hold(without_gil([&] { return Region::create(bytes, to_access(writable)); }));
                  })
      .def_static("load",
                  [](nb::handle path, bool writable) {
                    const std::string file = to_text(path, "a path");
                    return hold(without_gil([&] { return Region::load(file, to_access(writable)); }));
                  })
      .def_static("map",
                  [](nb::handle path) {
                    return hold(without_gil([file = to_text(path, "a path")] { return Region::map(file); }));
                  })
      .def_static("wrap", wrap_region)
      .def("block", region_block)
      .def("save", [](const HeldMemory& self,
                      nb::handle path) { without_gil([&, file = to_text(path, "a path")] { self->save(file); }); })
      .def("writable", [](const HeldMemory& self) { return self->access() == Access::read_write; })
      .def("digest", [](const HeldMemory& self) { return to_python(self->digest()); })
      .def("hash", [](const HeldMemory& self) { without_gil([&] { self->set_digest(); }); })
      .def("set_digest",
           [](const HeldMemory& self, nb::handle digest) { self->set_digest(to_text(digest, "digest")); });
}

}  // namespace

void bind_server(nb::module_& module) {
  bind_regions(module);
  nb::class_<OpenCall>(module, "Call")
      .def("answered", &OpenCall::answered)
      .def("cancelled", &OpenCall::cancelled)
      .def("reply", &OpenCall::reply)
      .def("fail", &OpenCall::fail);
  nb::class_<SharedCalls>(module, "Calls")
      .def(nb::init<>())
      .def("take", take_call)
      .def("close", [](const SharedCalls& self) { without_gil([&] { self.calls->close(); }); });

  nb::class_<HeldServer>(module, "Server")
      .def("__init__",
           [](HeldServer* self, const nb::dict& keywords) {
             const ServerOptions options = to_server_options(keywords);
             new (self) HeldServer(without_gil([&] { return Server(options); }));
           })
      .def("publish",
           [](HeldServer& self, nb::handle name, const HeldMemory& region) {
             without_gil([&, text = to_text(name, "a name")] { self->publish(text, *region); });
           })
      .def("publish_folder", publish_folder)
      .def("publish_directory",
           [](HeldServer& self, nb::handle name, nb::handle path, bool writable, bool map) {
             without_gil([&, text = to_text(name, "a name"), from = to_text(path, "a path")] {
               self->publish_directory(text, from, {to_access(writable), map});
             });
           })
      .def("unpublish",
           [](HeldServer& self, nb::handle name) {
             without_gil([&, text = to_text(name, "a name")] { self->unpublish(text); });
           })
      .def("revoke_name",
           [](HeldServer& self, nb::handle name) {
             return without_gil([&, text = to_text(name, "a name")] { return self->revoke(text); });
           })
      .def("revoke", [](HeldServer& self,
                        const HeldMemory& region) { return without_gil([&] { return self->revoke(*region); }); })
      .def("handle",
           [](HeldServer& self, nb::handle method, const SharedCalls& queue) {
             const auto enqueue = [calls = queue.calls](Call call) { calls->push(std::move(call)); };
             without_gil([&, text = to_text(method, "a method")] { self->handle(text, enqueue); });
           })
      .def("allocate",
           [](HeldServer& self, nb::handle size) {
             return to_block(without_gil([&, bytes = to_u64(size, "size")] { return self->allocate(bytes); }));
           })
      .def("set_tokens",
           [](HeldServer& self, const nb::dict& keywords) {
             const ServerOptions options = to_server_options(keywords);
             without_gil([&] { self->set_tokens(options.token, options.tokens); });
           })
      .def("start", [](HeldServer& self) { without_gil([&] { self->start(); }); })
      .def("stop", [](HeldServer& self) { without_gil([&] { self->stop(); }); })
      .def("addresses", [](HeldServer& self) { return to_python(without_gil([&] { return self->addresses(); })); })
      .def("status", [](HeldServer& self) { return to_python(without_gil([&] { return self->status(); })); });
}

}  // namespace longarm::python
