#pragma once
// One end of a connection, straight on a fabric, which keeps only those rules that a test wants it to.

#include <deque>
#include <optional>

#include "fabric/fabric.hpp"
#include "wire/handshake.hpp"
#include "wire/messages.hpp"

namespace longarm::test {

template <class Body>
std::string encoded(const wire::Header& header, const Body& body) {
  wire::MessageSpace space;
  wire::Writer out(space);
  header.encode(out);
  if constexpr (std::is_convertible_v<const Body&, ConstBytes>) {
    out.put_bytes(body);
  } else {
    body.encode(out);
  }
  return std::string(ConstBytes(out.written()).text());
}

struct Heard {
  wire::Header header;
  std::string body;

  /// What it returns may point into `body`.
  template <class Body>
  [[nodiscard]] Body as() const {
    wire::Reader in(body);
    return Body::decode(in);
  }
};

/// Whatever waits throws after 15 s.
class Rogue {
 public:
  /// `meanwhile` runs whenever it waits: it is how the other end gets its turn.
  explicit Rogue(Transport transport, std::function<void()> meanwhile = {});

  /// Makes one request, on a new connection. Nothing if the answer has no private data of Longarm's.
  std::optional<wire::Answer> knock(const std::string& address, ConstBytes hello);
  std::optional<wire::Answer> knock(const std::string& address, wire::Hello hello = {});
  /// Connects as a client that has this token, or none. Throws unless it is welcome.
  void enter(const std::string& address, std::string_view token);
  /// Enters, and opens a region.
  wire::OpenReply open(const std::string& address, std::string_view region, std::string_view token = {});

  /// Returns the address, with port 0 resolved.
  std::string listen(const std::string& address);
  /// Waits for the next request.
  std::unique_ptr<fabric::ConnectRequest> next_caller();
  void welcome(fabric::ConnectRequest& caller);

  /// Posts at once, whatever the credits.
  void send(ConstBytes message);
  /// The next message. Nothing if the connection closes first.
  std::optional<Heard> hear();
  /// Posts a READ into `memory`, or a write from it.
  void post(fabric::Opcode opcode, const wire::Span& remote);
  /// The same, and says whether it succeeded.
  bool transfer(fabric::Opcode opcode, const wire::Span& remote);

  void run_until(const std::function<bool()>& condition);
  /// Polls at least once, but rarely, so that it stops before it has answered what `condition` follows from.
  void poll_until(const std::function<bool()>& condition);
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] bool has_caller() const { return !callers_.empty(); }
  [[nodiscard]] bool has_heard() const { return !heard_.empty(); }
  [[nodiscard]] Bytes memory() { return std::span(arena_).last(transfer_space); }

 private:
  static constexpr std::uint32_t slots = 256;
  static constexpr std::uint32_t receive_count = wire::default_credits;
  static constexpr std::size_t transfer_space = 1_MiB;

  fabric::QueuePairConfig prepare(std::shared_ptr<fabric::Device> device);
  void post(const fabric::WorkRequest& request);
  bool poll();

  std::function<void()> meanwhile_;
  std::vector<std::byte> arena_;  // Receives, then one send buffer a slot, then `memory`.
  std::shared_ptr<fabric::Fabric> fabric_;
  std::unique_ptr<fabric::ConnectionManager> manager_;
  std::unique_ptr<fabric::Listener> listener_;
  std::deque<std::unique_ptr<fabric::ConnectRequest>> callers_;
  std::shared_ptr<fabric::Device> device_;
  std::unique_ptr<fabric::Registration> registration_;
  std::unique_ptr<fabric::CompletionQueue> completions_;
  std::vector<fabric::Receive> receives_;
  std::unique_ptr<fabric::QueuePair> pair_;

  bool established_ = false;
  bool closed_ = false;
  std::uint64_t posted_ = 0;
  std::uint64_t done_ = 0;
  std::deque<std::string> heard_;
};

}  // namespace longarm::test
