#pragma once

#include <longarm/options.hpp>

#include "base/clock.hpp"
#include "client/task/scheduler.hpp"

namespace longarm::detail {

class OpenRegion;
class Peer;

/// What a later operation on a closed `kind` of handle fails with.
Error closed_error(std::string_view kind);

/// A task on a connection, which watches its deadline.
class PeerTask : public Task {
 public:
  enum class Kind : std::uint8_t {
    connect,
    request,   ///< Worth sending to whichever server is there after a reconnect.
    bound,     ///< Meant for the server that was there: it fails soon if that can't be reached again.
    transfer,  ///< Bound likewise.
  };

  /// The derived task keeps the peer alive. With no timeout, it has the client's.
  PeerTask(Peer& its_peer, Kind its_kind, const std::optional<Duration>& its_timeout);

  /// The queue pair has gone.
  virtual void on_lost(const Error& why) { fail(giving_up ? *error : why); }
  /// Such as "reading region 'weights'".
  [[nodiscard]] virtual std::string activity() const = 0;
  /// What it last saw, if it knows better than that the server didn't answer.
  [[nodiscard]] virtual std::string last_seen() const { return {}; }
  /// Whether closing the region must end it.
  [[nodiscard]] virtual bool uses(const OpenRegion& /*region*/) const { return false; }

  /// Unless progress or giving up has moved it.
  [[nodiscard]] TimePoint deadline() const { return deadline_after(started, timeout); }

  Peer* peer;
  Kind kind;
  bool giving_up = false;
  bool follows_progress = kind == Kind::transfer;  ///< Its timeout starts again whenever the connection makes progress.
  Duration timeout;
  TimePoint started;
  TimePoint grace_ends;  ///< While it is giving up.

 protected:
  /// Takes back what it can. Returns true if nothing of it is left on the wire.
  virtual bool withdraw() { return true; }

 private:
  /// What isn't on the wire is dropped. What is gets `grace`, and then the connection is reset.
  void stop(const Error& why, Duration grace) final;
};

}  // namespace longarm::detail
