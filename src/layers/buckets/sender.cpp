#include "buckets/sender.hpp"

#include <longarm/gpu.hpp>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace longarm::buckets {
namespace {

constexpr std::size_t data_header = sizeof(Record) + sizeof(std::uint32_t);
constexpr std::size_t longest_record = 512;  // But for data.

/// A deleted file's room comes back a moment after its last reader has let go, so a near miss is tried for a second.
Operation<void> ask_for_room(Connection server, std::string bucket, std::function<std::string()> args) {
  for (Duration pause = 2ms;; pause *= 2) {
    Result<Reply> answer = co_await ask(server, bucket, args()).as_result();
    if (answer) co_return;
    if (answer.error().needed() == 0 || pause > 600ms) throw answer.error();
    co_await server.client().async_sleep(pause);
  }
}

}  // namespace

Place Place::of(std::string_view name) {
  check_path(name);
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) {
    fail(Errc::invalid_argument, "{} is a whole bucket; name a file or a folder in it", quote(name));
  }
  return {std::string(name.substr(0, slash)), std::string(name.substr(slash + 1))};
}

Operation<Reply> ask(Connection server, std::string bucket, std::string args, CallOptions options) {
  Result<Reply> answer = co_await server.async_call(method_of(bucket), args, options).as_result();
  if (answer) co_return std::move(answer).value();
  const Error& error = answer.error();
  if (error.errc() == Errc::unknown_method) {
    fail(Errc::not_found, "the server has no bucket {0}; start it with --bucket {1}=SIZE", quote(bucket),
         printable(bucket));
  }
  if (error.errc() == Errc::access_denied && !error.may_have_run()) {
    fail(Errc::access_denied, "the server has no bucket {} in which this token may write", quote(bucket));
  }
  const bool is_the_hosts = error.errc() == Errc::host_limit || error.errc() == Errc::system;
  throw is_the_hosts && error.may_have_run() ? error.with_origin(Origin::server) : error;
}

Sender::Turn::Turn(Sender& sender) : sender_(sender) {
  sender.check_open();
  if (sender.has_turn_) fail(Errc::invalid_argument, "an upload runs one operation at a time; wait for the last one");
  sender.has_turn_ = true;
}

Sender::Turn::~Turn() {
  if (!is_finished_) {
    if (sender_.ended_ == nullptr) sender_.drop();
    sender_.in_flight_.clear();
  }
  sender_.has_turn_ = false;
}

Sender::Sender(Connection server, Place place, bool is_folder)
    : server_(std::move(server)),
      place_(std::move(place)),
      is_folder_(is_folder),
      id_(random_id()),
      // The server hashes and stores a call's input while that is still in the cache.
      batch_limit_(std::clamp<std::uint64_t>(server_.info().max_payload, 2 * longest_record, 1_MiB)) {}

std::optional<Operation<Reply>> Sender::abort() {
  if (ended_ != nullptr) return std::nullopt;
  ended_ = "has failed, or has been aborted";
  if (!server_.info().connected) return std::nullopt;
  std::string args;
  wire::append(args, Request::abort, id_);
  return server_.async_call(method_of(place_.bucket), args);
}

void Sender::drop() noexcept {
  try {
    if (auto call = abort()) call->on_done([](const Result<Reply>&) {});
  } catch (const std::exception& error) {
    log(LogLevel::debug, "leaving an upload to the end of its connection: {}", error.what());
  }
}

void Sender::check_open() const {
  if (ended_ != nullptr)
    fail(Errc::closed, "the upload of {} {}", quote(join_names(place_.bucket, place_.inner)), ended_);
}

void Sender::check_name(const std::string& name) const {
  if (is_folder_) check_path(fmt::format("{}/{}/{}", place_.bucket, place_.inner, name));
}

Operation<void> Sender::begin(std::uint64_t room) {
  std::string args;
  wire::append(args, Request::begin, id_, is_folder_, room);
  wire::append_text(args, place_.inner);
  reserved_ = room;
  return ask_for_room(server_, place_.bucket, [args] { return args; });
}

Operation<void> Sender::start_file(std::string name, std::uint64_t likely_size, bool executable) {
  check_name(name);
  co_await make_space(longest_record);
  wire::append(batch_, Record::file, executable, likely_size);
  wire::append_text(batch_, name);
  ++files_;
  file_size_ = 0;
  needed_ += room_for(0);
}

Operation<void> Sender::keep_file(std::string name, std::string digest) {
  check_name(name);
  co_await make_space(longest_record);
  wire::append(batch_, Record::keep);
  wire::append_text(batch_, name);
  wire::append_text(batch_, digest);
  ++files_;
  file_size_.reset();
}

void Sender::count_data(std::uint64_t size) {
  if (!file_size_) fail(Errc::invalid_argument, "the upload has no file to append to; put one first");
  needed_ += room_for(*file_size_ + size) - room_for(*file_size_);
  *file_size_ += size;
}

Operation<void> Sender::append(std::vector<ConstBytes> pieces) {
  for (const ConstBytes piece : pieces) count_data(piece.size());
  bool has_lent = false;
  for (ConstBytes piece : pieces) {
    if (piece.size() < batch_limit_ / 8 && !is_on_gpu(piece)) {
      co_await make_space(data_header + piece.size());
      wire::append(batch_, Record::data, static_cast<std::uint32_t>(piece.size()));
      if (!piece.empty()) batch_ += piece.text();
      continue;
    }
    co_await send_batch();
    for (has_lent = true; !piece.empty();) {
      const CallOptions part{.input = piece.first(std::min(piece.size(), batch_limit_)),
                             .timeout_follows_progress = true};
      co_await wait_until_in_flight(window - 1);
      in_flight_.push_back({{}, ask(server_, place_.bucket, next_args(Request::data), part)});
      piece = piece.subspan(part.input.size());
    }
  }
  if (has_lent) co_await wait_until_in_flight(0);
}

Operation<std::size_t> Sender::append_from(std::function<std::size_t(Bytes)> read, std::uint64_t most) {
  co_await make_space(data_header + std::min<std::uint64_t>(most, batch_limit_ / 4));
  const std::size_t start = batch_.size();
  batch_.resize(start + data_header + std::min<std::uint64_t>(most, batch_limit_ - start - data_header));
  const std::size_t size = read(Bytes(batch_).subspan(start + data_header));
  batch_.resize(start + data_header + size);
  wire::Writer(Bytes(batch_).subspan(start)).put(Record::data, static_cast<std::uint32_t>(size));
  count_data(size);
  co_return size;
}

Operation<bool> Sender::commit(bool only_if_new) {
  co_await send_batch();
  co_await wait_until_in_flight(0);
  // The server may have to wait for its disk.
  const Duration usual = std::min<Duration>(client().options().timeout, 24h);
  const CallOptions patient{.timeout = usual + Duration(needed_ / 16_KiB + files_)};
  std::string args = next_args(Request::commit);
  wire::append(args, only_if_new);
  const Reply reply = co_await ask(server_, place_.bucket, args, patient);
  const bool has_name = wire::Reader(reply.result).get<bool>();
  ended_ = has_name ? "has been committed" : "has found its name taken";
  co_return has_name;
}

std::string Sender::next_args(Request request) {
  check_open();
  std::string args;
  wire::append(args, request, id_, calls_++);
  return args;
}

Operation<void> Sender::make_space(std::size_t size) {
  if (batch_.size() + size > batch_limit_) co_await send_batch();
}

Operation<void> Sender::send_batch() {
  if (needed_ > reserved_) co_await reserve();
  if (batch_.empty()) co_return;
  co_await wait_until_in_flight(window - 1);
  const std::string args = next_args(Request::records);
  InFlight& sent = in_flight_.emplace_back(InFlight{std::exchange(batch_, std::move(spare_batch_))});
  batch_.clear();
  sent.call = ask(server_, place_.bucket, args, {.input = sent.batch, .timeout_follows_progress = true});
}

Operation<void> Sender::reserve() {
  co_await wait_until_in_flight(0);  // A failure among those is the one to report.
  const std::uint64_t more = needed_ - std::exchange(reserved_, needed_);
  const std::function<std::string()> args = [this, more] {
    std::string text = next_args(Request::reserve);
    wire::append(text, more);
    return text;
  };
  co_await ask_for_room(server_, place_.bucket, args);
}

Operation<void> Sender::wait_until_in_flight(std::size_t most) {
  for (; in_flight_.size() > most; in_flight_.pop_front()) {
    co_await in_flight_.front().call;
    if (!in_flight_.front().batch.empty()) spare_batch_ = std::move(in_flight_.front().batch);
  }
}

}  // namespace longarm::buckets
