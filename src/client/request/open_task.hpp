#pragma once

#include "client/connect/backoff.hpp"
#include "client/open_region.hpp"
#include "client/request/request_queue.hpp"

namespace longarm::detail {

/// Opens a region: asks for it, maps it if it is on this host, and otherwise fetches all its keys.
class OpenTask final : public Request {
 public:
  OpenTask(Engine& engine, std::shared_ptr<Peer> its_peer, std::string_view name, const OpenOptions& options);

  /// Opens a region again on a new connection. It has no deadline: those who wait for it have their own.
  static void reopen(OpenRegion& region);

  [[nodiscard]] const std::shared_ptr<OpenRegion>& region() const { return region_; }

 private:
  void encode(wire::Writer& out) const override;
  void on_reply(wire::Reader& in) override;
  void on_refusal(const Error& refusal, std::uint64_t needed) override;
  void on_lost(const Error& why) override;
  void on_end() override;
  [[nodiscard]] std::string activity() const override;
  [[nodiscard]] std::string last_seen() const override { return last_seen_; }

  [[nodiscard]] bool wants_local() const;
  void take_keys(const wire::OpenReply& reply);
  void fetch_descriptors(const wire::LocalOffer& offer);
  void map_region(std::uint32_t slot);
  void stop_fetching();
  void go_without_local(const Error& why);
  void fetch_more_keys();
  void start_over();

  std::string name_;
  bool waits_;
  bool reopening_ = false;
  bool said_so_ = false;
  std::shared_ptr<OpenRegion> region_;
  std::string last_seen_;
  Backoff backoff_;
  loop::Timer pause_;
  Descriptor socket_;
  std::optional<loop::Watch> watch_;
};

}  // namespace longarm::detail
