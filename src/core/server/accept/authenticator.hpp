#pragma once

#include <set>

#include "base/clock.hpp"
#include "server/rights/policy.hpp"

namespace longarm::detail {

/// Decides which token a client has, if any. It belongs to one thread.
///
/// A challenge is its own time of issue, so a client that has proved nothing costs no memory.
/// Only challenges that have been answered rightly are remembered, until they expire.
class Authenticator {
 public:
  explicit Authenticator(std::uint64_t server_id) : server_id_(server_id) {}

  /// Sets the verdict, and the challenge if it is one. Returns the token to prove the answer with, which is the
  /// client's own if it is welcome. With no token, it welcomes whoever doesn't ask for a proof.
  /// `key_identity` is that of the connection's TLS key, if it has one. That handshake has proved the token already.
  Credential judge(const Policy& policy, const wire::Hello& hello, wire::Answer& answer, TimePoint now,
                   ConstBytes key_identity = {});

 private:
  /// For a hello whose hint or proof is right.
  void challenge(const wire::Hello& hello, wire::Answer& answer, TimePoint now);

  std::uint64_t server_id_;
  TimePoint opened_ = Clock::now();
  std::uint64_t last_challenge_ = 0;
  std::set<std::uint64_t> spent_;
};

}  // namespace longarm::detail
