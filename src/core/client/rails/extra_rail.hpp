#pragma once

#include <longarm/remote_region.hpp>

#include "client/rails/rail_worker.hpp"

namespace longarm::detail {

/// An extra connection to a server, on a link's thread. It connects while its queue has jobs, tries again after a
/// failure, and leaves once it has lost its rail or has been idle for long.
class ExtraRail final : public RailWorker {
 public:
  struct Plan {
    std::shared_ptr<StripeQueue> queue;
    std::shared_ptr<Rail> rail;
    SocketAddress address;
    std::uint64_t server_id = 0;
  };

  /// On any thread.
  explicit ExtraRail(Engine& engine);
  /// On the link's thread, as is the rest. `on_left` lets go of the link.
  void start(Plan plan, std::function<void()> on_left);
  /// Gives up its stripes, its connection and its rail.
  void leave();

 private:
  /// With neither an `opening` nor a `handle`, this connection can't reach it.
  struct Opened {
    std::weak_ptr<const StripedRegion> wanted;
    Task* opening = nullptr;
    std::optional<RemoteRegion> handle{};
  };

  void advance() override;
  std::shared_ptr<OpenRegion> region_for(StripedJob& job) override;

  /// Returns an error that blames the connection.
  std::optional<Error> tend_connection();
  std::optional<Error> tend_regions();
  void disconnect(const Error& why);

  Engine& engine_;
  SocketAddress address_;
  std::uint64_t server_id_ = 0;
  std::function<void()> on_left_;
  std::shared_ptr<Peer> peer_;
  std::list<Opened> regions_;
  std::optional<loop::Timer> timer_;
  TimePoint last_needed_;
  TimePoint retry_at_;
  Clock::duration pause_{};
  bool has_worked_ = false;
};

}  // namespace longarm::detail
