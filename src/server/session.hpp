#pragma once

#include "link/channel.hpp"
#include "server/calls/call_queue.hpp"
#include "server/server_state.hpp"

namespace longarm::detail {

/// A caller that has been let in, on its way to the thread that will serve it.
struct Admission {
  std::unique_ptr<fabric::ConnectRequest> request;
  wire::Hello hello;
  wire::Answer answer;
  std::uint32_t send_slots = 0;
  std::unique_ptr<ClientTable::Slot> slot;
};

/// A thread's lane on one device, with the credits that its clients may ask for.
struct ServerLane {
  ServerLane(loop::EventLoop& loop, std::shared_ptr<memory::Domain> domain, const link::LaneSize& size,
             unsigned clients_per_thread)
      : lane(loop, std::move(domain), size),
        common_credits(size.receives - clients_per_thread * wire::initial_credits) {}

  link::Lane lane;
  std::uint32_t common_credits;
};

/// One client's connection, on the server.
class Session final : link::ChannelOwner {
 public:
  /// Accepts the caller.
  Session(Worker& worker, ServerLane& lane, Admission& admission);
  ~Session();

  [[nodiscard]] std::uint64_t id() const { return slot_->id(); }
  [[nodiscard]] bool has_revoked_region() const;
  void schedule() { channel_.schedule(); }
  /// Disconnects a client that is at fault.
  void expel(std::string_view reason);
  void expel_if_stalled(TimePoint now);

  /// Queues a request's one reply, with a body from `encode(wire::Writer&)`.
  template <class Encode>
  void reply(wire::MessageType type, std::uint32_t id, Encode encode, std::uint16_t status = 0) {
    wire::MessageSpace space;
    wire::Writer out(space);
    wire::Header{type, status, id}.encode(out);
    encode(out);
    queue(out.written());
  }
  void refuse(wire::MessageType type, std::uint32_t id, const Error& error, std::uint64_t needed = 0);

 private:
  struct Opened {
    std::shared_ptr<Export> region;
    std::uint64_t count = 0;
  };

  void on_message(ConstBytes message) override;
  bool pump() override;
  void on_closed() override;

  void serve(const wire::Header& header, wire::Reader& in);
  void open(std::uint32_t id, const wire::OpenRequest& request);
  wire::LocalOffer offer_locally(const std::shared_ptr<Export>& region);
  void close(const wire::IdList& regions);
  std::uint32_t grant(std::uint32_t wanted);
  std::uint64_t run_atomic(const wire::AtomicRequest& request);
  void queue(ConstBytes message);
  void send_replies();

  Worker& worker_;
  ServerLane& lane_;
  std::unique_ptr<ClientTable::Slot> slot_;
  SocketAddress peer_;
  std::map<std::uint64_t, Opened> opened_;
  std::uint64_t ticket_ = 0;  // Only the latest is valid.
  std::uint32_t unanswered_ = 0;
  bool pumping_calls_ = false;  // Replies may go straight to the channel.
  std::string outbox_;          // Replies behind their lengths; credits bound it.
  CallQueue calls_;
  link::Channel channel_;  // Last, so that the queue pair goes before the memory that it uses.
};

}  // namespace longarm::detail
