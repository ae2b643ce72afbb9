#pragma once

#include <set>

#include "base/clock.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

/// Decides whether a client has the token. It belongs to one thread.
///
/// A challenge is its own time of issue, so a client that has proved nothing costs no memory.
/// Only challenges that have been answered rightly are remembered, until they expire.
class Authenticator {
 public:
  /// With no secret, anyone who doesn't ask for a proof gets in.
  Authenticator(const wire::Secret* secret, std::uint64_t server_id) : secret_(secret), server_id_(server_id) {}

  /// Sets the verdict, and the challenge if it is one.
  void judge(const wire::Hello& hello, wire::Answer& answer, TimePoint now);

 private:
  const wire::Secret* secret_;
  std::uint64_t server_id_;
  TimePoint opened_ = Clock::now();
  std::uint64_t last_challenge_ = 0;
  std::set<std::uint64_t> spent_;
};

}  // namespace longarm::detail
