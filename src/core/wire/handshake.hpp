#pragma once
// What travels in the private data of a connection request, and of its accept or reject.

#include <array>
#include <longarm/options.hpp>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "fabric/fabric.hpp"

namespace longarm::wire {

inline constexpr std::uint8_t wire_version = 2;
inline constexpr std::uint32_t max_read_depth = 128;

using Nonce = std::array<std::byte, 16>;
using Proof = std::array<std::byte, 16>;

/// The version that private data claims. Nothing if it isn't Longarm's. Every version starts the same way.
std::optional<std::uint8_t> peer_version(ConstBytes data);

struct Hello {
  enum class Stage : std::uint8_t { no_token, first, proving };

  Stage stage = Stage::no_token;
  bool autonomous = false;      ///< The client's device answers READs by itself.
  bool depth_explicit = false;  ///< A lower `read_depth` won't do.
  bool extra = false;           ///< It only adds to the speed of another connection, so a busy server refuses it.
  std::uint32_t read_depth = 1;
  std::uint32_t served_depth = 1;  ///< READs that the client's device serves.
  std::uint64_t predecessor = 0;   ///< The connection that this one replaces.
  Nonce nonce{};
  std::uint64_t challenge = 0;
  Proof proof{};  ///< In a first request, `Secret::hint`.

  [[nodiscard]] std::string encode() const;
  /// For data of our version. Throws `protocol`.
  static Hello decode(ConstBytes data);
  /// Of a first request's TLS key: its nonce and its hint.
  [[nodiscard]] fabric::PresharedKey::Identity key_identity() const;
};

struct Answer {
  /// All but `welcome` come with a reject.
  enum class Verdict : std::uint8_t {
    welcome,    ///< `value` is the largest payload.
    challenge,  ///< `value` is the challenge.
    full,       ///< `value` is the most clients.
    depth,      ///< `value` is the highest read depth.
    needs_token,
    has_no_token,
    bad_proof,
    wrong_version,  ///< Or a hello that makes no sense.
    no_resources,   ///< The server could not make the queue pair; its log says why.
    other_user,     ///< The server has no token, and the client isn't of its user, whose ID is in `value`.
    needs_encryption,
  };

  Verdict verdict = Verdict::welcome;
  bool autonomous = false;  ///< The server's device answers READs by itself.
  bool has_rdma = false;    ///< The address has an RDMA listener.
  std::uint32_t read_depth = 1;
  std::uint32_t server_read_depth = 1;
  std::uint64_t server_id = 0;
  std::uint64_t service = 0;  ///< In a welcome, `service_hash` of the server's name.
  std::uint64_t connection_id = 0;
  std::uint64_t value = 0;
  Proof proof{};

  [[nodiscard]] std::string encode() const;
  /// For data of our version. Throws `protocol`.
  static Answer decode(ConstBytes data);
};

std::uint64_t service_hash(std::string_view name);

/// Whether an end that has a token insists on TLS, for a connection that doesn't join two RDMA devices.
inline bool wants_encryption(Encrypt encrypt, bool same_host) {
  return encrypt == Encrypt::always || (encrypt == Encrypt::automatic && !same_host);
}

/// Makes and checks proofs. Each covers every field before it, and is good for one side only.
class Secret {
 public:
  explicit Secret(std::string_view token);
  Secret(const Secret&) = delete;
  Secret& operator=(const Secret&) = delete;
  ~Secret();

  /// Tells a server that has several tokens which of them to prove. It proves nothing.
  [[nodiscard]] Proof hint(const Nonce& nonce) const;
  /// The client's, good for one server.
  [[nodiscard]] Proof prove(const Hello& hello, std::uint64_t server_id) const;
  /// The server's, good for one hello.
  [[nodiscard]] Proof prove(const Answer& answer, const Hello& hello) const;
  /// Whether `Hello::key_identity` names this secret.
  [[nodiscard]] bool has_identity(const fabric::PresharedKey::Identity& identity) const;
  [[nodiscard]] fabric::PresharedKey::Key tls_key() const;
  /// In constant time.
  static bool same(const Proof& left, const Proof& right);
  bool operator==(const Secret& other) const = default;

 private:
  [[nodiscard]] Proof sign(const std::string& text) const;

  std::array<unsigned char, 32> key_{};
};

}  // namespace longarm::wire
