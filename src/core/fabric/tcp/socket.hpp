#pragma once
// Non-blocking TCP sockets.

#include <sys/uio.h>

#include <cerrno>
#include <span>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"
#include "fabric/tcp/mpa_frame.hpp"
#include "fabric/tcp/tls.hpp"

namespace longarm::fabric::tcp {

/// What the kernel knows of the bytes that were sent.
enum class Delivery : std::uint8_t {
  complete,    ///< All are acknowledged, so keepalive is watching the peer.
  under_way,   ///< They are moving, or wait at the closed window of a peer that answers probes.
  unanswered,  ///< The peer owes an answer, and has been silent for too long.
};

/// A system call's count, or else minus errno.
inline ssize_t count_or_error(ssize_t result) { return result >= 0 ? result : errno == EINTR ? -EAGAIN : -errno; }

/// A connection that is reset when dropped. That discards what is unsent, leaves no TIME_WAIT,
/// and works even if a forked child holds a copy of the descriptor.
class Socket {
 public:
  Socket() = default;
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&& other) noexcept {
    reset();
    descriptor_ = std::move(other.descriptor_);
    tls_ = std::move(other.tls_);
    return *this;
  }
  ~Socket() { reset(); }

  /// Starts to connect. On failure it returns errno, but throws if the host has no socket to give.
  int connect(const SocketAddress& address, std::optional<unsigned> traffic_class = {},
              const std::optional<SocketAddress>& source = {});
  /// Sets the options of a connection, which `connect` does by itself.
  void tune_for(const SocketAddress& peer) const;

  [[nodiscard]] int fd() const { return descriptor_.get(); }
  explicit operator bool() const { return static_cast<bool>(descriptor_); }

  /// From here on, all that is sent and received goes through TLS. `key` is a `PresharedKey` or a `FindKey`.
  void start_tls(const auto& key) { tls_ = std::make_unique<Tls>(fd(), key); }
  /// Null unless it is encrypted.
  [[nodiscard]] Tls* tls() const { return tls_.get(); }
  /// Bytes that count as sent, but that the kernel has had no room for.
  [[nodiscard]] std::size_t unsent() const { return tls_ ? tls_->unsent() : 0; }
  /// The next byte to be received, if one has come.
  [[nodiscard]] ssize_t peek(std::byte& next) const;

  /// These return a count, or minus errno. Only a read at the end of the stream gives 0.
  [[nodiscard]] ssize_t send(ConstBytes bytes) const;
  [[nodiscard]] ssize_t send(std::span<iovec> parts, bool more_follows) const;
  [[nodiscard]] ssize_t receive(Bytes into) const;
  /// Not with TLS. Only the first part may be empty.
  [[nodiscard]] ssize_t receive(std::span<iovec> parts) const;

  /// Reads what has come of an MPA frame, and nothing past it. An incomplete one sets `error` to errno
  /// (EAGAIN if more may come), or to ECONNRESET at the end of the stream.
  MpaParser::State receive_mpa_frame(MpaParser& parser, int& error) const;

  /// Ends the stream behind what has been sent.
  void finish_sending() const noexcept;
  /// Closes, and leaves it to the kernel to deliver what has been sent.
  void close_gracefully() noexcept;
  void reset() noexcept;

  [[nodiscard]] std::uint32_t segment_size() const;
  [[nodiscard]] Delivery delivery() const;
  /// Bytes that the peer has not acknowledged. 0 if the socket is closed.
  [[nodiscard]] std::uint64_t backlog() const;
  /// Nothing listened, and the kernel happened to pick the destination's port as the source.
  [[nodiscard]] bool is_connected_to_itself() const;

 private:
  Descriptor descriptor_;
  std::unique_ptr<Tls> tls_;
};

/// Its connections inherit the traffic class. Throws `no_device` and `address_in_use`.
Descriptor open_listening_socket(const SocketAddress& address, std::optional<unsigned> traffic_class = {});

}  // namespace longarm::fabric::tcp
