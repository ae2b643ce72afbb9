#pragma once

#include "server/calls/call_queue.hpp"
#include "server/local_offers.hpp"
#include "server/open_handles.hpp"
#include "server/server_queues.hpp"
#include "server/server_state.hpp"

namespace longarm::detail {

class Session;

/// A client that has been let in, on its way to the thread that will serve it.
struct AdmittedClient {
  std::unique_ptr<fabric::ConnectRequest> request;
  wire::Hello hello;
  wire::Answer answer;
  Credential credential{};
  std::uint32_t send_slots = 0;
  std::unique_ptr<ClientTable::Slot> slot;
};

/// What a session needs of the whole server. Thread-safe.
class SessionHost {
 public:
  virtual wire::LinksReply links() = 0;
  /// Has each thread drop those of these sessions that it has. `done` is let go of once all have.
  virtual void start_disconnecting(const std::vector<std::uint64_t>& session_ids, std::shared_ptr<void> done) = 0;

  /// For what would hold up a server thread. Throws `host_limit`.
  virtual void run_in_background(std::function<void()> job) = 0;

 protected:
  ~SessionHost() = default;
};

/// What the sessions of one thread share.
struct SessionContext {
  SessionHost& server;
  Catalog& catalog;
  Tickets* tickets;    ///< Null if the local transport is turned off.
  std::uint64_t host;  ///< The server's `local::host_identity`.
  CallContext& calls;
  std::function<void(std::uint64_t session_id)> destroy;
  /// Runs a step on the session's thread, if the session still exists. Thread-safe, and a copy may outlive the thread.
  std::function<void(std::uint64_t session_id, std::function<void(Session&)>)> visit;
};

/// One client's connection, on the server. It answers at once, but for a call, a `disconnect`, and an open that has to
/// register a file.
class Session final : queues::ChannelOwner {
 public:
  /// Accepts the client.
  Session(const SessionContext& context, ServerQueues& shared_queues, Counters& counters, AdmittedClient& admission);
  ~Session() { shared_queues_.take_back(channel_); }

  [[nodiscard]] std::uint64_t id() const { return slot_->id(); }
  [[nodiscard]] bool sending() const { return !channel_.is_closed() && (!outbox_.empty() || !channel_.idle()); }
  void expel_if_stalled(TimePoint now, Duration limit);
  /// Takes on its rights under a new policy. Returns false, and logs why, if it has to go instead.
  bool follow(const Policy& policy);

 private:
  void on_message(ConstBytes message) override;
  bool pump() override;
  void on_closed() override;

  /// Disconnects a client that is at fault.
  void expel(std::string_view reason);
  void serve(const wire::Header& header, wire::Reader& in);
  void open(const wire::Header& header, const wire::OpenRequest& request);
  void open_region(const wire::Header& header, const wire::OpenRequest& request, const Catalog::Query& query);
  void register_and_answer(const wire::Header& header, const wire::OpenRequest& request, const ServedRegionRef& region,
                           const std::shared_ptr<Grant>& granted);
  void answer_open(const wire::Header& header, const wire::OpenRequest& request, const ServedRegionRef& region,
                   const std::shared_ptr<Grant>& granted);
  std::pair<ServedRegionRef, std::shared_ptr<Grant>> hold_region(const wire::OpenRequest& request,
                                                                 const Catalog::Query& query);
  void note_refusal(std::string_view why);
  wire::Credits grant(const wire::Credits& wanted);
  std::uint64_t run_atomic(const wire::AtomicRequest& request);
  void start_rings();
  void disconnect_others(const wire::Header& header, const wire::IdList& sessions);
  void on_watch_fired();
  void send_notice();

  const SessionContext& context_;
  ServerQueues& shared_queues_;
  std::unique_ptr<ClientTable::Slot> slot_;
  SocketAddress peer_;
  Credential credential_;
  Counters& counters_;            // Of its token, on this thread.
  bool subscribed_ = false;       // The client has a receive posted for one notice.
  bool may_have_notice_ = false;  // The watcher may have fired watches.
  OpenHandles handles_;
  LocalOffers local_offers_;
  Watches::Watcher watcher_;
  Outbox outbox_;
  CallQueue calls_;
  queues::Channel channel_;  // Last, so that the queue pair goes before the memory that it uses.
};

}  // namespace longarm::detail
