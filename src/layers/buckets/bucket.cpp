// The client's public classes.

#include <longarm/service.hpp>

#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "buckets/sender.hpp"

namespace longarm {
namespace {

using buckets::Place;
using buckets::Sender;

Connection connect_to_bucket(const Client& client, std::string_view location) {
  const std::string address = Location::parse(location, "bucket", "models").address;
  Connection connection = client.connect(address);
  if (const std::vector<ServiceInfo> servers = Service(client, address).servers(); servers.size() > 1) {
    fail(Errc::invalid_argument, "{} has {} servers, and each has a bucket of its own; name one by its address",
         quote(address), servers.size());
  }
  return connection;
}

std::string_view without_final_slash(std::string_view name) {
  return name.ends_with('/') ? name.substr(0, name.size() - 1) : name;
}

Place place_in(const std::string& folder, std::string_view name) {
  return Place::of(name.empty() ? folder : join_names(folder, without_final_slash(name)));
}

// The coroutines take all by value, since the handle and its arguments may go before they end.

Operation<std::shared_ptr<Sender>> open_upload(Connection server, std::string folder, std::string name, bool is_folder,
                                               UploadOptions options) {
  if (!is_folder && name.ends_with('/')) fail(Errc::invalid_argument, "{} is no name for a file", quote(name));
  const auto sender = std::make_shared<Sender>(server, place_in(folder, name), is_folder);
  co_await sender->begin(is_folder && options.size == 0 ? 0 : buckets::room_for(options.size));
  if (!is_folder) co_await sender->start_file("", options.size, options.executable);
  co_return sender;
}

Operation<void> put_in_folder(std::shared_ptr<Sender> sender, std::string name, ConstBytes data, bool executable) {
  Sender::Turn turn(*sender);
  if (!sender->is_folder()) fail(Errc::invalid_argument, "this upload is of one file; fill that with append");
  co_await sender->start_file(name, data.size(), executable);
  co_await sender->append(std::vector(1, data));
  turn.finish();
}

Operation<void> append_to(std::shared_ptr<Sender> sender, std::vector<ConstBytes> pieces) {
  Sender::Turn turn(*sender);
  co_await sender->append(std::move(pieces));
  turn.finish();
}

Operation<bool> commit_upload(std::shared_ptr<Sender> sender, bool only_if_new = false) {
  Sender::Turn turn(*sender);
  const bool has_name = co_await sender->commit(only_if_new);
  turn.finish();
  co_return has_name;
}

Operation<void> put_file(Connection server, std::string folder, std::string name, ConstBytes data) {
  const UploadOptions options{.size = data.size()};
  const std::shared_ptr<Sender> sender = co_await open_upload(server, folder, name, false, options);
  co_await append_to(sender, std::vector(1, data));
  co_await commit_upload(sender);
}

Operation<void> copy_tree(Connection server, std::string folder, std::string from, std::string to) {
  const Place source = place_in(folder, from);
  const Place target = place_in(folder, to);
  std::string args;
  wire::append(args, buckets::Request::copy);
  wire::append_text(args, source.inner);
  wire::append_text(args, target.inner);
  co_await buckets::ask(server, source.bucket, args);
}

Operation<std::uint64_t> remove_tree(Connection server, std::string folder, std::string name, bool recursive) {
  const Place place = place_in(folder, name);
  std::string args;
  wire::append(args, buckets::Request::remove, recursive);
  wire::append_text(args, place.inner);
  const Reply reply = co_await buckets::ask(server, place.bucket, args);
  co_return wire::Reader(reply.result).get<std::uint64_t>();
}

}  // namespace

Client Upload::client() const { return sender_->client(); }

void Upload::put(std::string_view name, ConstBytes data, bool executable) const {
  async_put(name, data, executable).wait();
}

Operation<void> Upload::async_put(std::string_view name, ConstBytes data, bool executable) const {
  return put_in_folder(sender_, std::string(name), data, executable);
}

void Upload::append(std::vector<ConstBytes> pieces) const { async_append(std::move(pieces)).wait(); }

Operation<void> Upload::async_append(std::vector<ConstBytes> pieces) const {
  return append_to(sender_, std::move(pieces));
}

void Upload::commit() const { async_commit().wait(); }

Operation<void> Upload::async_commit() const { co_await commit_upload(sender_); }

bool Upload::commit_if_new() const { return async_commit_if_new().wait(); }

Operation<bool> Upload::async_commit_if_new() const { return commit_upload(sender_, true); }

// Whatever keeps the server from answering also ends the connection, and so the upload.
void Upload::abort() const {
  const auto run = [](std::shared_ptr<Sender> sender) -> Operation<void> {
    if (auto call = sender->abort()) std::ignore = co_await call->as_result();
  };
  Operation<void> aborting = run(sender_);
  if (!aborting.wait_for(1s)) aborting.on_done([](const Result<void>&) {});
}

Bucket::Bucket(const Client& client, std::string_view location)
    : Bucket(connect_to_bucket(client, location), Location::parse(location).region) {}

Bucket::Bucket(Connection connection, std::string_view name)
    : connection_(std::move(connection)), name_(without_final_slash(name)) {
  buckets::check_path(name_);
}

void Bucket::put(std::string_view name, ConstBytes data) const { async_put(name, data).wait(); }

Operation<void> Bucket::async_put(std::string_view name, ConstBytes data) const {
  return put_file(connection_, name_, std::string(name), data);
}

Upload Bucket::create(std::string_view name, UploadOptions options) const { return async_create(name, options).wait(); }

Operation<Upload> Bucket::async_create(std::string_view name, UploadOptions options) const {
  return open_upload(connection_, name_, std::string(name), false, options).then([](std::shared_ptr<Sender> sender) {
    return Upload(std::move(sender));
  });
}

Upload Bucket::upload(std::string_view name, UploadOptions options) const { return async_upload(name, options).wait(); }

Operation<Upload> Bucket::async_upload(std::string_view name, UploadOptions options) const {
  return open_upload(connection_, name_, std::string(name), true, options).then([](std::shared_ptr<Sender> sender) {
    return Upload(std::move(sender));
  });
}

void Bucket::copy(std::string_view from, std::string_view to) const { async_copy(from, to).wait(); }

Operation<void> Bucket::async_copy(std::string_view from, std::string_view to) const {
  return copy_tree(connection_, name_, std::string(from), std::string(to));
}

std::uint64_t Bucket::remove(std::string_view name, bool recursive) const {
  return async_remove(name, recursive).wait();
}

Operation<std::uint64_t> Bucket::async_remove(std::string_view name, bool recursive) const {
  return remove_tree(connection_, name_, std::string(name), recursive);
}

}  // namespace longarm
