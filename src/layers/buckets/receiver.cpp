#include "buckets/receiver.hpp"

#include "base/text.hpp"

namespace longarm::buckets {

HostedBucket::HostedBucket(Server& its_server, std::shared_ptr<Ledger> its_ledger, std::unique_ptr<Storage> its_storage)
    : ledger(std::move(its_ledger)),
      name(ledger->status().name),
      server(its_server.names()),
      storage(std::move(its_storage)),
      index(name, server, *storage, ledger) {}

void HostedBucket::check_right(const Call& call, const std::string& inner, bool is_folder, Access access) const {
  const std::string full_name = join_names(name, inner);
  check_path(full_name);
  if (server.access_of(call.token(), is_folder ? full_name + '/' : full_name) >= access) return;
  fail(Errc::access_denied, "token {} may not {} {}; add that to its patterns", quote(call.token()),
       access == Access::read ? "read" : "write", quote(full_name));
}

Receiver::Receiver(HostedBucket& bucket, std::string name, bool is_folder, std::uint64_t room)
    : bucket_(bucket), name_(std::move(name)), is_folder_(is_folder), room_(bucket.ledger) {
  bucket_.index.check_place(name_, is_folder_);
  reserve(room);
}

void Receiver::take(std::uint64_t number, Call call, const std::function<void()>& on_end) {
  std::unique_lock lock(mutex_);
  if (number < next_ || number - next_ >= window || early_.contains(number)) {
    return call.refuse({Errc::invalid_argument, "the upload's calls are out of order"});
  }
  early_.emplace(number, std::move(call));
  if (std::exchange(is_running_, true)) return;
  while (auto due = early_.extract(next_)) {
    ++next_;
    lock.unlock();
    if (!run(std::move(due.mapped()), on_end)) return;
    lock.lock();
  }
  is_running_ = false;
}

bool Receiver::run(Call call, const std::function<void()>& on_end) {
  wire::Reader in(call.args());
  const auto request = in.get<Request>();
  in.get_bytes(2 * sizeof(std::uint64_t));
  std::optional<Error> failure;
  std::string result;
  try {
    if (request == Request::reserve) reserve(in.get<std::uint64_t>());
    if (request == Request::data) append(call.input());
    if (request == Request::records) read_records(wire::Reader(call.input()));
    if (request == Request::commit) wire::append(result, commit(call, in.get<bool>()));
  } catch (...) {
    failure = current_error("the bucket");
  }
  const bool ends = request == Request::commit || (failure && request != Request::reserve);
  if (ends) {
    open_.reset();
    files_.clear();
    room_.reset();
    on_end();
  }
  failure ? call.refuse(*failure) : call.reply(result);
  return !ends;
}

void Receiver::reserve(std::uint64_t bytes) {
  Room more(bucket_.ledger);
  more.grow(bytes);
  bucket_.storage->check_room(bytes);
  room_.value().take_from(more, bytes);
}

void Receiver::read_records(wire::Reader in) {
  while (!in.empty()) {
    const auto record = in.get<Record>();
    if (record > Record::keep) fail(Errc::invalid_argument, "the upload has a record of an unknown kind");
    if (record == Record::file) start_file(in);
    if (record == Record::data) append(in.get_bytes(in.get<std::uint32_t>()));
    if (record == Record::keep) keep_file(in);
  }
}

std::string Receiver::next_name(wire::Reader& in) {
  end_file();
  std::string inner(in.get_sized().text());
  if (is_folder_) check_path(fmt::format("{}/{}/{}", bucket_.name, name_, inner));
  if (!is_folder_ && !inner.empty()) fail(Errc::invalid_argument, "the upload is of one file, so it has no others");
  if (files_.contains(inner)) fail(Errc::invalid_argument, "the upload has {} twice", quote(inner));
  room_.value().count_file();
  return inner;
}

void Receiver::start_file(wire::Reader& in) {
  const bool executable = in.get<bool>();
  const std::uint64_t likely_size = std::min(in.get<std::uint64_t>(), room_.value().bytes());
  std::string inner = next_name(in);
  const auto contents = std::make_shared<Contents>(bucket_.ledger);
  contents->room.take_from(room_.value(), room_for(0));
  open_ = {std::move(inner), contents, bucket_.storage->draft(contents, likely_size, executable)};
}

void Receiver::keep_file(wire::Reader& in) {
  std::string inner = next_name(in);
  const std::string name = is_folder_ ? join_names(name_, inner) : name_;
  std::optional<File> file = bucket_.index.find(name);
  if (!file || file->region.digest() != in.get_sized().text()) {
    fail(Errc::stale, "{} has changed since it was listed", quote(join_names(bucket_.name, name)));
  }
  files_.emplace(std::move(inner), std::move(*file));
}

void Receiver::append(ConstBytes bytes) {
  if (!open_) fail(Errc::invalid_argument, "the upload has data before its first file");
  open_->size += bytes.size();
  open_->contents->room.take_from(room_.value(), room_for(open_->size) - open_->contents->room.bytes());
  open_->draft->append(bytes);
}

void Receiver::end_file() {
  if (open_) files_.emplace(open_->name, File{open_->draft->finish(), open_->contents});
  open_.reset();
}

bool Receiver::commit(const Call& call, bool only_if_new) {
  end_file();
  if (!is_folder_ && files_.empty()) fail(Errc::invalid_argument, "the upload has no file");
  check_is_tree(files_);
  bucket_.check_right(call, name_, is_folder_, Access::read_write);  // It may have lost it meanwhile.
  return bucket_.index.replace(name_, is_folder_, files_, only_if_new) == 0 || !only_if_new;
}

}  // namespace longarm::buckets
