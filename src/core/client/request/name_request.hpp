#pragma once

#include "client/connect/backoff.hpp"
#include "client/request/name_watches.hpp"
#include "client/request/request.hpp"

namespace longarm::detail {

/// A request that looks a name up, and asks again for as long as it is to wait for the name to come or to move on.
/// It asks when the server says that the name has changed or, if the connection has run out of watches, after growing
/// pauses.
class NameRequest : public RequestTask, NameWatches::Watcher {
 protected:
  NameRequest(Peer& its_peer, wire::MessageType its_type, std::string_view name, const OpenOptions& options);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] wire::OpenRequest by_name() const;
  /// Asks again after a pause.
  void start_over();
  /// Drops what earlier replies brought.
  virtual void forget() {}

  void on_refusal(const Error& refusal) override;
  void on_lost(const Error& why) override;
  void on_end() override;
  [[nodiscard]] std::string activity() const override;

 private:
  [[nodiscard]] std::string last_seen() const override { return last_seen_; }
  void on_watch_ended(bool changed) override;
  void keep_waiting(std::string seen, bool watched);
  void ask_again();
  void stop_watching();

  std::string name_;
  std::uint64_t after_;
  bool waits_;
  std::optional<std::uint64_t> watched_hash_;
  std::string last_seen_;
  Backoff backoff_;
  loop::Timer pause_;
  loop::Timer notice_;
};

}  // namespace longarm::detail
