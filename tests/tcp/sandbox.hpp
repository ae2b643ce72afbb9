#pragma once
// A receiver and a sender with no socket, and memory to aim at. The property tests and the fuzzer share it.

#include <algorithm>
#include <optional>

#include "fabric/tcp/receiver.hpp"
#include "tcp/frames.hpp"

namespace longarm::fabric::tcp::test {

/// It starts with two receives posted and two READs sent, of `sink_sizes`.
class Sandbox {
 public:
  /// A frame names a key by one of these and an address by its offset, until `localise` puts the real ones in.
  enum Area : std::uint8_t { readable = 2, writable, window, foreign_window, withdrawn, area_end };
  static constexpr std::uint32_t small_size = 256;
  static constexpr std::uint32_t writable_size = 20'000;
  static constexpr std::array<std::uint32_t, 2> sink_sizes{40, 17'000};
  static constexpr std::uint32_t read_depth = 4;
  /// The source of the READ that `post_late_read` posts.
  static constexpr std::uint32_t late_key = 77;
  static constexpr std::uint32_t late_size = 20'000;

  /// All that a peer can affect.
  struct Outcome {
    Memory memory;
    Memory output;
    std::vector<std::tuple<Completion::Kind, std::uint32_t, std::uint32_t>> completions;
    std::optional<Fault> fault;
    bool operator==(const Outcome&) const = default;
  };

  explicit Sandbox(bool crc) {
    stream_.crc = crc;
    readable_ = add_registration(readable, small_size, {.remote_read = true}, public_byte);
    writable_ = add_registration(writable, writable_size, {.remote_write = true}, secret_byte);
    add_registration(withdrawn, small_size, {.remote_read = true, .remote_write = true}, secret_byte).reset();
    window_ = add_window(window, stream_.id);
    foreign_window_ = add_window(foreign_window, stream_.id + 1);
    open_ = {areas_[writable], areas_[window]};

    receiver_.set_read_depth(read_depth);
    sender_.set_limits(read_depth, 100);
    for (const std::uint32_t id : {0, 1}) {
      receiver_.post({.data = open_.emplace_back(carve(small_size)).data(), .length = small_size, .id = id});
      const WorkRequest read{.length = sink_sizes[id], .local = open_.emplace_back(carve(sink_sizes[id])).data()};
      sender_.enqueue({&read, 1}, false);
    }
    late_sink_ = carve(late_size);
    drain(SIZE_MAX);
    outcome_.output.clear();
    before_ = memory_;
  }

  /// Puts real keys and addresses, and right CRCs if they are in use, into whatever looks like a frame.
  [[nodiscard]] Memory localise(Memory stream) const {
    for (std::size_t at = 0; at + tagged_header_size <= stream.size();) {
      const Header header(&stream[at]);
      if (header.message() != Message::read_request) {
        localise_key(&stream[at + 4], header.tagged());
      } else if (at + read_request_size <= stream.size()) {
        localise_key(&stream[at + 36], true);
      }
      const std::size_t size = header.frame_size();
      if (stream_.crc && at + size <= stream.size()) put_crc({&stream[at], size});
      at += size;
    }
    return stream;
  }

  /// As one read from a socket.
  void feed(ConstBytes bytes) {
    attempt([&] {
      Memory scratch(bytes.size() + 100);
      const Receiver::Scatter scatter = receiver_.scatter(scratch, longest_run);
      ConstBytes rest = bytes;
      for (const iovec& part : std::span(scatter.parts).first(scatter.count)) {
        const std::size_t count = std::min(part.iov_len, rest.size());
        std::copy_n(rest.data(), count, static_cast<std::byte*>(part.iov_base));
        rest = rest.subspan(count);
      }
      receiver_.take(scatter, bytes.size());
    });
  }

  /// As one write to a socket that has `room`. Returns whether there is more to send.
  bool drain(std::size_t room) {
    attempt([&] {
      sender_.prepare(outgoing_, outgoing_.limit);
      std::size_t sent = 0;
      for (const iovec& part : outgoing_.parts()) {
        const auto* bytes = static_cast<const std::byte*>(part.iov_base);
        const std::size_t count = std::min(part.iov_len, room - sent);
        outcome_.output.insert(outcome_.output.end(), bytes, bytes + count);
        sent += count;
      }
      sender_.advance(outgoing_, sent);
    });
    return !outcome_.fault && sender_.has_output();
  }

  /// Returns its buffer, which must not have changed before.
  ConstBytes post_late_read() {
    const WorkRequest read{.length = late_size, .local = late_sink_.data(), .remote_key = late_key};
    open_.push_back(late_sink_);
    attempt([&] { sender_.enqueue({&read, 1}, false); });
    return late_sink_;
  }
  /// As each poll does.
  void clear_stash() { stash_.clear(); }

  /// From now on the writable area must not change.
  void withdraw_writable() {
    if (!writable_) return;
    writable_.reset();
    open_.erase(open_.begin());
    std::ranges::copy(areas_[writable], before_.data() + (areas_[writable].data() - memory_.data()));
  }

  /// Nothing changed that the peer had no right to, and every byte that it read was meant for it.
  [[nodiscard]] bool is_intact() const {
    Memory expected = before_;
    for (const Bytes area : open_) std::ranges::copy(area, expected.data() + (area.data() - memory_.data()));
    if (std::memcmp(expected.data(), memory_.data(), memory_.size()) != 0) return false;

    const Memory& output = outcome_.output;
    for (std::size_t at = 0; at + tagged_header_size <= output.size(); at += Header(&output[at]).frame_size()) {
      if (Header(&output[at]).message() == Message::read_request) continue;
      const std::size_t end = std::min(at + Header(&output[at]).length(), output.size());
      const auto is_public = [](std::byte byte) { return byte == public_byte; };
      if (!std::all_of(output.data() + at + tagged_header_size, output.data() + end, is_public)) return false;
    }
    return true;
  }

  [[nodiscard]] ConstBytes area(Area name) const { return areas_[name]; }

  Outcome outcome() {
    for (; !events_.empty(); events_.pop()) {
      const Completion& completion = events_.front().completion;
      outcome_.completions.emplace_back(completion.kind, completion.receive_id, completion.length);
    }
    outcome_.memory = memory_;
    return outcome_;
  }

 private:
  static constexpr std::byte public_byte{0x11};
  static constexpr std::byte secret_byte{0xa5};
  static constexpr std::size_t gap = 64;

  Bytes carve(std::size_t size) {
    carved_ += gap + size;
    return {&memory_.at(carved_ - size), size};
  }

  std::unique_ptr<SoftRegistration> add_registration(Area name, std::size_t size, Rights rights, std::byte fill) {
    areas_[name] = carve(size);
    std::memset(areas_[name].data(), std::to_integer<int>(fill), size);
    keys_[name] = table_.acquire();
    return std::make_unique<SoftRegistration>(table_, keys_[name], areas_[name], rights);
  }

  std::unique_ptr<SoftWindow> add_window(Area name, StreamId stream) {
    auto made = std::make_unique<SoftWindow>(table_, table_.acquire());
    areas_[name] = carve(small_size);
    keys_[name] = made->next_key();
    made->bind(stream, keys_[name], areas_[name], true);
    return made;
  }

  void localise_key(std::byte* key, bool address_follows) const {
    const auto name = load<std::uint32_t>(key);
    if (name < readable || name >= area_end) return;
    store<std::uint32_t>(key, keys_[name]);
    const auto start = reinterpret_cast<std::uintptr_t>(areas_[name].data());
    if (address_follows) store<std::uint64_t>(key + 4, start + load<std::uint64_t>(key + 4));
  }

  template <class Step>
  void attempt(Step step) {
    try {
      if (!outcome_.fault) step();
    } catch (const Termination& termination) {
      outcome_.fault = termination.fault;
    }
    reader_.let_go();
  }

  Memory memory_ = Memory(61'000, secret_byte);
  std::size_t carved_ = 0;
  Memory before_;
  std::array<Bytes, area_end> areas_;
  Bytes late_sink_;
  std::array<std::uint32_t, area_end> keys_{};
  std::vector<Bytes> open_;  ///< What the peer may change.

  KeyTable table_;
  std::unique_ptr<SoftRegistration> readable_, writable_;
  std::unique_ptr<SoftWindow> window_, foreign_window_;
  KeyReader reader_{table_};
  Fifo<Event> events_;
  Stash stash_;
  Stream stream_{.id = 1, .keys = reader_, .events = events_, .stash = stash_};
  Sender sender_{stream_};
  Receiver receiver_{stream_, sender_, nullptr};
  SendBatch outgoing_;
  Outcome outcome_;
};

}  // namespace longarm::fabric::tcp::test
