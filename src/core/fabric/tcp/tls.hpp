#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <memory>
#include <span>
#include <vector>

#include "fabric/fabric.hpp"

struct bio_st;
struct ssl_st;

namespace longarm::fabric::tcp {

/// TLS 1.3 on a non-blocking socket that it doesn't own, with a pre-shared key and an ephemeral key exchange.
///
/// Its methods return a count or minus errno, as the socket's do. EPROTO is a handshake that failed, and EBADMSG a
/// record that was changed on the way.
class Tls {
 public:
  /// What every ClientHello starts with, and no MPA frame does.
  static constexpr std::byte first_byte{22};
  /// The most that one `fill` takes.
  static constexpr std::size_t fill_size = 128 * 1024;
  /// AES-GCM may protect about 2^24 records with one key, and OpenSSL never changes keys by itself.
  static constexpr std::uint32_t usual_records_per_key = 1U << 22U;

  /// The connecting end.
  Tls(int fd, const PresharedKey& key);
  /// The accepting end.
  Tls(int fd, FindKey find_key);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// At the accepting end, empty until the peer has named a key that exists.
  [[nodiscard]] ConstBytes identity() const { return has_key_ ? ConstBytes(key_.identity) : ConstBytes(); }
  [[nodiscard]] bool is_established() const { return established_; }

  /// Bytes count as sent once they are encrypted. What the socket has no room for is `unsent`, and comes first.
  ssize_t send(std::span<const iovec> parts, bool more_follows);
  [[nodiscard]] std::size_t unsent() const { return unsent_.size(); }
  /// Returns 0 once nothing is unsent.
  ssize_t flush();

  /// Reads no record beyond those that `into` needs. Not for use after a `fill`.
  ssize_t receive(Bytes into);
  /// Reads from the socket into a buffer of the thread's. Call `decrypt` until it comes up short, before any other
  /// connection is filled: epoll doesn't know of those bytes.
  ssize_t fill();
  ssize_t decrypt(Bytes first, Bytes second);

  std::uint32_t records_per_key = usual_records_per_key;

 private:
  struct Callbacks;
  struct Free {
    void operator()(ssl_st* ssl) const noexcept;
  };

  explicit Tls(int fd);
  ssize_t shake_hands();
  ssize_t decrypt(Bytes into);
  bool encrypt(ConstBytes record);
  ssize_t report_failure(int error);
  std::size_t take_input(Bytes into);

  const int fd_;
  std::unique_ptr<ssl_st, Free> ssl_;
  PresharedKey key_;
  FindKey find_key_;
  bool has_key_ = false;
  bool established_ = false;
  bool filled_ = false;
  int input_error_ = 0;  // Why OpenSSL last got no input.
  std::size_t handshake_bytes_ = 0;
  ConstBytes input_;
  std::vector<std::byte> unsent_;
  std::vector<std::byte>* output_ = &unsent_;
  std::uint32_t records_ = 0;  // Under the present key.
};

}  // namespace longarm::fabric::tcp
