#include "base/error.hpp"
#include "fabric/tcp/connection_manager.hpp"
#include "fabric/tcp/poller.hpp"

namespace longarm::fabric {
namespace tcp {
namespace {

/// For limits that only memory and descriptors set: queues grow as they are used.
constexpr std::uint64_t plenty = 1U << 30U;

constexpr Capabilities soft_capabilities{.max_mr = KeyTable::capacity / 2,
                                         .max_mr_size = std::uint64_t{1} << 56U,
                                         .max_msg_sz = 1U << 30U,
                                         .max_qp = plenty,
                                         .max_qp_wr = plenty,
                                         .max_cq = plenty,
                                         .max_cqe = plenty,
                                         .max_qp_rd_atom = max_read_depth,
                                         .max_qp_init_rd_atom = max_read_depth,
                                         .max_res_rd_atom = plenty * max_read_depth,
                                         .max_mw = KeyTable::capacity / 2,
                                         .max_srq = plenty,
                                         .max_srq_wr = plenty,
                                         .max_inline = 8192,
                                         .takes_rings = true,
                                         .takes_offers = true};

class SoftDevice final : public Device {
 public:
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const Capabilities& capabilities() const override { return soft_capabilities; }

  std::shared_ptr<Device> open_sibling() override { return std::make_shared<SoftDevice>(); }

  std::unique_ptr<Registration> register_memory(ConstBytes memory, Rights rights) override {
    const std::uint32_t key = keys_.acquire();
    return key != 0 ? std::make_unique<SoftRegistration>(keys_, key, memory, rights) : nullptr;
  }

  std::unique_ptr<Window> create_window() override {
    const std::uint32_t key = keys_.acquire();
    if (key == 0) fail(Errc::device_limit, "cannot create a window: all {} keys of tcp are in use", KeyTable::capacity);
    return std::make_unique<SoftWindow>(keys_, key);
  }

  std::unique_ptr<CompletionQueue> create_completion_queue(std::uint32_t entries) override {
    return std::make_unique<Poller>(keys_, entries);
  }

  std::unique_ptr<SharedReceiveQueue> create_receive_queue(CompletionQueue&, std::uint32_t) override {
    return std::make_unique<ReceiveStack>();
  }

 private:
  const std::string name_ = "tcp";
  KeyTable keys_;
};

class SoftFabric final : public Fabric {
 public:
  /// The device never has an event.
  std::unique_ptr<ConnectionManager> create_manager(ConnectionManager::OnDevice,
                                                    const NetworkOptions& network) override {
    return std::make_unique<SoftConnectionManager>(device_, network);
  }

 private:
  const std::shared_ptr<Device> device_ = std::make_shared<SoftDevice>();
};

}  // namespace
}  // namespace tcp

std::shared_ptr<Fabric> open_tcp() { return std::make_shared<tcp::SoftFabric>(); }

}  // namespace longarm::fabric
