#include "fabric/tcp/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "fabric/tcp/socket.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::size_t record_size = SSL3_RT_MAX_PLAIN_LENGTH;
/// One system call sends this much, so a peer that stops reading leaves no more than this unsent.
constexpr std::size_t bytes_per_send = 4 * record_size;
/// Ours takes under 2 KiB. OpenSSL would hold 128 KiB for a stranger.
constexpr std::size_t longest_handshake = 8 * 1024;

void check_tls(bool succeeded) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  fail(Errc::system, "cannot set up TLS: {}", reason != nullptr ? reason : "out of memory");
}

/// Shared by a thread's connections, so that an idle one has no buffer.
struct ThreadBuffers {
  static ThreadBuffers& get() {
    thread_local const auto buffers = std::make_unique<ThreadBuffers>();
    return *buffers;
  }

  std::array<std::byte, Tls::fill_size> incoming;
  std::array<std::byte, record_size> record;
  std::vector<std::byte> outgoing;
};

/// Cuts a list of parts into full records.
class RecordCutter {
 public:
  RecordCutter(std::span<const iovec> parts, Bytes spare) : parts_(parts), spare_(spare) { take(0); }

  [[nodiscard]] bool done() const { return part_.empty(); }

  ConstBytes next() {
    if (part_.size() >= record_size || parts_.empty()) return take(record_size);
    std::size_t size = 0;
    while (size < record_size && !done()) {
      const ConstBytes piece = take(record_size - size);
      std::memcpy(&spare_[size], piece.data(), piece.size());
      size += piece.size();
    }
    return spare_.first(size);
  }

 private:
  ConstBytes take(std::size_t most) {
    const ConstBytes taken = part_.first(std::min(most, part_.size()));
    part_ = part_.subspan(taken.size());
    for (; part_.empty() && !parts_.empty(); parts_ = parts_.subspan(1))
      part_ = ConstBytes(parts_.front().iov_base, parts_.front().iov_len);
    return taken;
  }

  std::span<const iovec> parts_;
  ConstBytes part_;
  Bytes spare_;
};

}  // namespace

/// What OpenSSL calls. It reads and writes through a BIO of ours, so that one system call moves many records.
struct Tls::Callbacks {
  static Tls& of(BIO* bio) { return *static_cast<Tls*>(BIO_get_data(bio)); }

  static int read(BIO* bio, char* data, std::size_t size, std::size_t* count) {
    BIO_clear_retry_flags(bio);
    *count = of(bio).take_input(Bytes(data, size));
    if (*count == 0) BIO_set_retry_read(bio);
    return *count == 0 ? 0 : 1;
  }

  static int write(BIO* bio, const char* data, std::size_t size, std::size_t* count) try {
    const ConstBytes bytes(data, size);
    of(bio).output_->insert(of(bio).output_->end(), bytes.data(), bytes.data() + size);
    *count = size;
    return 1;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static int give_session(SSL* ssl, SSL_SESSION** given) {
    constexpr std::array<unsigned char, 2> aes_128_gcm{0x13, 0x01};
    const PresharedKey::Key& key = of(SSL_get_rbio(ssl)).key_.key;
    std::unique_ptr<SSL_SESSION, decltype(&SSL_SESSION_free)> session(SSL_SESSION_new(), SSL_SESSION_free);
    if (!session || SSL_SESSION_set1_master_key(session.get(), key.data(), key.size()) != 1 ||
        SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(ssl, aes_128_gcm.data())) != 1 ||
        SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) != 1) {
      return 0;
    }
    *given = session.release();
    return 1;
  }

  static int use_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
                     SSL_SESSION** session) {
    const PresharedKey& key = of(SSL_get_rbio(ssl)).key_;
    *identity = reinterpret_cast<const unsigned char*>(key.identity.data());
    *size = key.identity.size();
    return give_session(ssl, session);
  }

  static int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** session) try {
    Tls& tls = of(SSL_get_rbio(ssl));
    if (size != tls.key_.identity.size() || !tls.find_key_) return 0;
    std::memcpy(tls.key_.identity.data(), identity, size);
    const std::optional<PresharedKey::Key> key = tls.find_key_(tls.key_.identity);
    tls.has_key_ = key.has_value();
    if (!key) return 0;
    tls.key_.key = *key;
    return give_session(ssl, session);
  } catch (const std::exception&) {
    return 0;
  }

  // These two last as long as the process, since its threads may still be using them while it exits.

  static SSL_CTX* make_context() {
    check_tls(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1);
    std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    SSL_CTX* const context = owner.get();
    check_tls(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
              SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
              SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1 &&
              SSL_CTX_set_num_tickets(context, 0) == 1);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(context, use_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    return owner.release();
  }

  static BIO_METHOD* make_method() {
    BIO_METHOD* const method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "longarm");
    check_tls(method != nullptr && BIO_meth_set_read_ex(method, read) == 1 &&
              BIO_meth_set_write_ex(method, write) == 1 && BIO_meth_set_ctrl(method, control) == 1);
    return method;
  }
};

// Setting up, shaking hands and freeing take OpenSSL's global locks, which a forked child must not find held.

void Tls::Free::operator()(SSL* ssl) const noexcept {
  const ForkGuard guard;
  SSL_free(ssl);
}

Tls::Tls(int fd) : fd_(fd) {
  const ForkGuard guard;
  static SSL_CTX* const context = Callbacks::make_context();
  static const BIO_METHOD* const method = Callbacks::make_method();
  ssl_.reset(SSL_new(context));
  BIO* const bio = ssl_ ? BIO_new(method) : nullptr;
  check_tls(bio != nullptr);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
}

Tls::Tls(int fd, const PresharedKey& key) : Tls(fd) {
  key_ = key;
  SSL_set_connect_state(ssl_.get());
}

Tls::Tls(int fd, FindKey find_key) : Tls(fd) {
  find_key_ = std::move(find_key);
  SSL_set_accept_state(ssl_.get());
}

Tls::~Tls() { OPENSSL_cleanse(key_.key.data(), key_.key.size()); }

ssize_t Tls::shake_hands() {
  if (established_) return 0;
  const ForkGuard guard;
  input_error_ = 0;
  established_ = SSL_do_handshake(ssl_.get()) == 1;
  // A peer that shows a certificate, in place of the key, gets this far too.
  if (established_ ? SSL_session_reused(ssl_.get()) != 1 : input_error_ == 0) {
    established_ = false;
    return report_failure(EPROTO);
  }
  if (established_) find_key_ = nullptr;
  const ssize_t flushed = flush();
  return flushed < 0 || established_ ? flushed : -input_error_;
}

ssize_t Tls::report_failure(int error) {
  ERR_clear_error();
  flush();  // The alert is a courtesy.
  return -error;
}

ssize_t Tls::flush() {
  if (unsent_.empty()) return 0;
  const ssize_t sent = count_or_error(::send(fd_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL));
  if (sent < 0) return sent;
  unsent_.erase(unsent_.begin(), unsent_.begin() + sent);
  if (!unsent_.empty()) return -EAGAIN;
  unsent_.shrink_to_fit();
  return 0;
}

bool Tls::encrypt(ConstBytes record) {
  if (++records_ >= records_per_key) {
    records_ = 0;
    if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) return false;
  }
  std::size_t count = 0;
  return SSL_write_ex(ssl_.get(), record.data(), record.size(), &count) == 1;
}

ssize_t Tls::send(std::span<const iovec> parts, bool more_follows) {
  if (const ssize_t result = established_ ? flush() : shake_hands(); result < 0) return result;
  ThreadBuffers& buffers = ThreadBuffers::get();
  std::vector<std::byte>& outgoing = buffers.outgoing;
  RecordCutter records(parts, buffers.record);
  ssize_t taken = 0;
  while (!records.done() && unsent_.empty()) {
    outgoing.clear();
    output_ = &outgoing;
    bool encrypted = true;
    while (encrypted && !records.done() && outgoing.size() < bytes_per_send) {
      const ConstBytes record = records.next();
      encrypted = encrypt(record);
      taken += std::ssize(record);
    }
    output_ = &unsent_;
    if (!encrypted) return report_failure(EPROTO);
    const int flags = MSG_NOSIGNAL | (more_follows || !records.done() ? MSG_MORE : 0);
    const ssize_t sent = count_or_error(::send(fd_, outgoing.data(), outgoing.size(), flags));
    if (sent < 0 && sent != -EAGAIN) return sent;
    unsent_.assign(outgoing.begin() + std::max<ssize_t>(sent, 0), outgoing.end());
  }
  return taken;
}

std::size_t Tls::take_input(Bytes into) {
  ssize_t count = -EAGAIN;
  if (!filled_) {
    count = handshake_bytes_ > longest_handshake ? -EPROTO : count_or_error(recv(fd_, into.data(), into.size(), 0));
    handshake_bytes_ += std::max<ssize_t>(count, 0);
  } else if (!input_.empty()) {
    count = std::min(std::ssize(into), std::ssize(input_));
    std::memcpy(into.data(), input_.data(), count);
    input_ = input_.subspan(count);
  }
  if (count <= 0) input_error_ = count == 0 ? ECONNRESET : static_cast<int>(-count);
  return std::max<ssize_t>(count, 0);
}

ssize_t Tls::receive(Bytes into) {
  if (const ssize_t result = established_ ? flush() : shake_hands(); result < 0) return result;
  const ssize_t count = decrypt(into);
  return count == 0 ? -input_error_ : count;
}

ssize_t Tls::fill() {
  filled_ = true;
  const Bytes buffer = ThreadBuffers::get().incoming;
  const ssize_t count = count_or_error(recv(fd_, buffer.data(), buffer.size(), 0));
  input_ = buffer.first(std::max<ssize_t>(count, 0));
  return count;
}

ssize_t Tls::decrypt(Bytes into) {
  std::size_t total = 0;
  input_error_ = 0;
  while (total < into.size() && input_error_ == 0) {
    std::size_t count = 0;
    if (SSL_read_ex(ssl_.get(), &into[total], into.size() - total, &count) == 1) {
      total += count;
    } else if (input_error_ == 0) {
      return report_failure(EBADMSG);
    }
  }
  return static_cast<ssize_t>(total);
}

ssize_t Tls::decrypt(Bytes first, Bytes second) {
  const ssize_t count = decrypt(first);
  if (count < std::ssize(first)) return count;
  const ssize_t more = decrypt(second);
  return more < 0 ? more : count + more;
}

}  // namespace longarm::fabric::tcp
