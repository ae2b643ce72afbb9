#pragma once

#include "base/mapping.hpp"
#include "fabric/device.hpp"
#include "fabric/probe_target.hpp"
#include "fabric/verbs/adapter.hpp"
#include "fabric/verbs/path.hpp"

namespace longarm::fabric::verbs {

/// Send slots that each queue pair has beyond its owner's: one for a probe, and one for a nudge.
inline constexpr std::uint32_t own_send_slots = 2;

class VerbsDevice final : public Device, public std::enable_shared_from_this<VerbsDevice> {
 public:
  explicit VerbsDevice(std::shared_ptr<Adapter> adapter);

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const Capabilities& capabilities() const override { return capabilities_; }
  [[nodiscard]] DevicePlace place() const override {
    return DevicePlace::at("/sys/class/infiniband/" + name_ + "/device");
  }
  std::shared_ptr<Device> open_sibling() override { return std::make_shared<VerbsDevice>(adapter_); }
  std::unique_ptr<Registration> register_memory(ConstBytes memory, Rights rights) override;
  std::unique_ptr<Window> create_window() override;
  std::unique_ptr<CompletionQueue> create_completion_queue(std::uint32_t entries) override;
  std::unique_ptr<SharedReceiveQueue> create_receive_queue(CompletionQueue& completions, std::uint32_t depth) override;

  [[nodiscard]] Adapter& adapter() const { return *adapter_; }
  [[nodiscard]] ibv_context* context() const { return adapter_->context(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] bool iwarp() const { return is_iwarp(*context()); }

  /// iWARP only: one byte of no meaning, where the fabric's own READs land.
  [[nodiscard]] const ibv_mr& spare_byte() const { return *spare_byte_; }
  /// What peers are to read in place of nothing, if this device needs them to.
  [[nodiscard]] const std::optional<ProbeTarget>& probe_target() const { return probe_target_; }
  PeerMtus& peer_mtus() { return peer_mtus_; }

 private:
  [[nodiscard]] ibv_mr* pin(ConstBytes memory, unsigned access) const;
  [[nodiscard]] std::uint32_t find_max_inline() const;
  /// Throws `no_device`.
  [[nodiscard]] ibv_mr* pin_on_gpu(ConstBytes memory, unsigned access, const GpuAccess& gpu) const;
  void register_spare_byte();

  std::shared_ptr<Adapter> adapter_;
  std::string name_;
  OwnedDomain domain_;
  Capabilities capabilities_;
  Mapping spare_page_;
  Owned<ibv_mr, &RdmaCore::ibv_dereg_mr> spare_byte_;
  std::optional<ProbeTarget> probe_target_;
  PeerMtus peer_mtus_;
};

class VerbsRegistration final : public Registration {
 public:
  VerbsRegistration(std::shared_ptr<VerbsDevice> device, ibv_mr* adopted) : device_(std::move(device)), mr_(adopted) {}
  [[nodiscard]] std::uint32_t local_key() const override { return mr_->lkey; }
  [[nodiscard]] std::uint32_t remote_key() const override { return mr_->rkey; }
  [[nodiscard]] ibv_mr* get() const { return mr_.get(); }

 private:
  std::shared_ptr<VerbsDevice> device_;
  Owned<ibv_mr, &RdmaCore::ibv_dereg_mr> mr_;
};

class VerbsWindow final : public Window {
 public:
  explicit VerbsWindow(std::shared_ptr<VerbsDevice> device);
  VerbsWindow(const VerbsWindow&) = delete;
  VerbsWindow& operator=(const VerbsWindow&) = delete;
  ~VerbsWindow() override;

  std::uint32_t next_key() override { return offered_key_ = ibv_inc_rkey(offered_key_); }

  /// The window, for a request that binds it under `key`. Providers want to find its previous key in it.
  ibv_mw* rebind(std::uint32_t key) {
    mw_->rkey = std::exchange(bound_key_, key);
    return mw_;
  }

 private:
  std::shared_ptr<VerbsDevice> device_;
  ibv_mw* mw_;
  std::uint32_t offered_key_ = 0;
  std::uint32_t bound_key_ = 0;
};

}  // namespace longarm::fabric::verbs
