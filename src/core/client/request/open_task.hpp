#pragma once

#include "client/open_region.hpp"
#include "client/request/local_fetch.hpp"
#include "client/request/name_request.hpp"
#include "client/task/background_job.hpp"

namespace longarm::detail {

/// Opens a region: maps it if it is on this host, and otherwise fetches all its keys.
class OpenTask final : public NameRequest {
 public:
  /// With a `region_id`, the name is only what the region is called.
  OpenTask(Peer& its_peer, std::string_view name, const OpenOptions& options, std::uint64_t region_id = 0)
      : NameRequest(its_peer, wire::MessageType::open, name, options), region_id_(region_id) {}

 private:
  [[nodiscard]] bool wants_ticket() const override;
  bool prepare(queues::Channel& channel, DeviceQueues& queues) override;
  void encode(wire::Writer& out) const override;
  void on_reply(wire::Reader& in) override;
  void forget() override;
  void move_value(void* slot) override;

  void map(Result<std::optional<local::LocalDescriptors>> fetched, std::uint32_t slot);
  void import_gpu_memory(local::LocalDescriptors descriptors, std::uint32_t slot);
  void go_without_local(const Error& why);
  void go_by_tcp();
  void fetch_more_keys();

  std::uint64_t region_id_;
  bool asked_for_ticket_ = false;
  bool has_all_keys_ = false;
  std::string gpu_obstacle_;
  std::shared_ptr<Peer> by_tcp_;  // If the open has moved there, from a connection to `server_id_`.
  std::uint64_t server_id_ = 0;
  std::shared_ptr<OpenRegion> region_;
  std::optional<LocalFetch> fetch_;
  BackgroundJob<std::shared_ptr<const memory::ImportedGpuMemory>> import_;
};

/// Opens a `local` region once more, for a descriptor to map privately.
class ViewTask final : public NameRequest {
 public:
  ViewTask(Peer& its_peer, const RegionInfo& region, const WaitOptions& options)
      : NameRequest(its_peer, wire::MessageType::open, region.name, {.timeout = options.timeout}), region_(region) {}

 private:
  [[nodiscard]] bool wants_ticket() const override { return true; }
  void encode(wire::Writer& out) const override;
  void on_reply(wire::Reader& in) override;
  void forget() override { fetch_.reset(); }
  void move_value(void* slot) override { put_value(slot, std::move(view_)); }

  RegionInfo region_;
  std::optional<LocalFetch> fetch_;
  std::shared_ptr<std::byte> view_;
};

}  // namespace longarm::detail
