#pragma once

#include <longarm/options.hpp>

#include "base/clock.hpp"
#include "client/task.hpp"

namespace longarm::detail {

class Peer;

/// A task on a connection, which watches its deadline.
class PeerTask : public Task {
 public:
  enum class Kind : std::uint8_t {
    connect,
    request,   ///< Worth sending to whichever server is there after a reconnect.
    bound,     ///< Meant for the server that was there: it fails soon if that can't be reached again.
    transfer,  ///< Bound likewise. Its timeout starts again whenever the connection makes progress.
  };

  PeerTask(Engine& engine, std::shared_ptr<Peer> its_peer, Kind its_kind, std::optional<Duration> its_timeout);

  /// What isn't on the wire is dropped. What is gets a second, and then the connection is reset.
  void give_up(const Error& why) final;
  /// The queue pair has gone.
  virtual void on_lost(const Error& why) { fail(giving_up ? *error : why); }
  /// Such as "reading region 'weights'".
  [[nodiscard]] virtual std::string activity() const = 0;
  /// What it last saw, if it knows better than that the server didn't answer.
  [[nodiscard]] virtual std::string last_seen() const { return {}; }

  std::shared_ptr<Peer> peer;
  Kind kind;
  bool giving_up = false;
  Duration timeout;
  TimePoint started;
  TimePoint deadline;

 protected:
  /// Takes back what it can. Returns true if nothing of it is left on the wire.
  virtual bool withdraw() { return true; }
};

}  // namespace longarm::detail
