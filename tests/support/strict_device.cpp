// The strict fabric's devices and keys.

#include <linux/futex.h>
#include <sys/syscall.h>

#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "support/strict_world.hpp"

namespace longarm::test::strict {
namespace {

/// Has the kernel OR zero into a word, which changes nothing and fails on a read-only page.
bool is_writable(const std::byte* address) {
  std::uint32_t unused = 0;
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) & ~std::uintptr_t{3};
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >=
             0 ||
         errno != EFAULT;
}

/// Owns an entry of a card's key table. The index that was freed last is the next to be issued.
class OwnedKey {
 public:
  OwnedKey(Domain& domain, std::uint64_t Census::*kind) : domain_(domain), counted_(domain, kind) {
    Card& card = domain.card;
    auto index = static_cast<std::uint32_t>(card.keys.size() + 1);
    if (!card.free_indexes.empty()) {
      index = card.free_indexes.back();
      card.free_indexes.pop_back();
    }
    key_->domain = &domain;
    key_->value = index << 8U;
    card.keys[index] = key_.get();
  }
  OwnedKey(const OwnedKey&) = delete;
  OwnedKey& operator=(const OwnedKey&) = delete;
  ~OwnedKey() {
    const Lock lock(domain_.world.mutex);
    require(key_->window || key_.use_count() == 1, "a registration goes after its requests, receives and windows");
    key_->destroyed = true;
    key_->bound_to = nullptr;
    key_->parent.reset();
    domain_.card.keys.erase(key_->value >> 8U);
    domain_.card.free_indexes.push_back(key_->value >> 8U);
  }

  [[nodiscard]] const std::shared_ptr<Key>& get() const { return key_; }

 private:
  Domain& domain_;
  Counted counted_;
  std::shared_ptr<Key> key_ = std::make_shared<Key>();
};

struct StrictRegistration final : fabric::Registration {
  explicit StrictRegistration(Domain& domain) : key(domain, &Census::registrations) {}
  [[nodiscard]] std::uint32_t local_key() const override { return key.get()->value | Key::local_bit; }
  [[nodiscard]] std::uint32_t remote_key() const override { return key.get()->value; }

  OwnedKey key;
};

struct StrictWindow final : fabric::Window {
  explicit StrictWindow(Domain& domain) : key(domain, &Census::windows), untagged(key.get()->value) {
    key.get()->window = true;
  }
  std::uint32_t next_key() override { return untagged | ++tag; }

  OwnedKey key;
  std::uint32_t untagged;
  std::uint8_t tag = 0;
};

class StrictDevice final : public fabric::Device {
 public:
  StrictDevice(std::shared_ptr<World> world, Domain& domain)
      : world_(std::move(world)), domain_(domain), counted_(domain, &Census::devices) {}
  ~StrictDevice() override {
    const Lock lock(world_->mutex);
    const Census alone{.devices = 1, .set_up_objects = domain_.census.set_up_objects};
    require(domain_.census == alone, "a device goes after all that was made on it");
  }

  [[nodiscard]] const std::string& name() const override { return domain_.card.model.name; }
  [[nodiscard]] const fabric::Capabilities& capabilities() const override { return domain_.capabilities(); }

  std::shared_ptr<fabric::Device> open_sibling() override {
    const Lock lock(world_->mutex);
    return std::make_shared<StrictDevice>(world_, world_->domains.emplace_back(Domain{*world_, domain_.card}));
  }

  std::unique_ptr<fabric::Registration> register_memory(ConstBytes memory, fabric::Rights rights) override {
    const Lock lock(world_->mutex);
    world_->attempt("register_memory", &domain_.card);
    if (!require(!memory.empty() && memory.size() <= capabilities().max_mr_size,
                 "a registration is 1 to max_mr_size bytes long") ||
        world_->fails("find_room") || memory.size() > domain_.card.model.no_room_above ||
        domain_.census.registrations >= capabilities().max_mr) {
      return nullptr;
    }
    const bool writes =
        rights.local_write || rights.read_sink || rights.remote_write || (rights.bind && capabilities().max_mw > 0);
    require(is_on_gpu(memory) == (rights.gpu != nullptr), "GPU memory is registered as such");
    if (is_on_gpu(memory) && !domain_.card.model.reaches_gpus) fail(Errc::no_device, "{} can't reach the GPU", name());
    if (writes && !is_on_gpu(memory) && !(is_writable(&memory.front()) && is_writable(&memory.back()))) {
      throw errno_error("register memory", EFAULT);
    }
    auto registration = std::make_unique<StrictRegistration>(domain_);
    registration->key.get()->memory = memory;
    registration->key.get()->rights = rights;
    return registration;
  }

  std::unique_ptr<fabric::Window> create_window() override {
    const Lock lock(world_->mutex);
    world_->attempt("create_window", &domain_.card);
    require(domain_.census.windows < capabilities().max_mw, "there are at most max_mw windows");
    return std::make_unique<StrictWindow>(domain_);
  }

  std::unique_ptr<fabric::CompletionQueue> create_completion_queue(std::uint32_t entries) override {
    const Lock lock(world_->mutex);
    world_->attempt("create_completion_queue", &domain_.card);
    require(entries > 0 && entries <= capabilities().max_cqe, "a completion queue has 1 to max_cqe entries");
    require(domain_.census.completion_queues < capabilities().max_cq, "there are at most max_cq completion queues");
    return std::make_unique<Queue>(domain_, entries);
  }

  std::unique_ptr<fabric::SharedReceiveQueue> create_receive_queue(fabric::CompletionQueue& completions,
                                                                   std::uint32_t depth) override {
    const Lock lock(world_->mutex);
    world_->attempt("create_receive_queue", &domain_.card);
    auto& queue = dynamic_cast<Queue&>(completions);
    require(&queue.domain == &domain_, "a receive queue and its completion queue are of one device");
    require(depth > 0 && depth <= capabilities().max_srq_wr, "a shared receive queue is 1 to max_srq_wr deep");
    require(domain_.census.receive_queues < capabilities().max_srq, "there are at most max_srq shared receive queues");
    return std::make_unique<SharedQueue>(queue, depth);
  }

 private:
  std::shared_ptr<World> world_;
  Domain& domain_;
  Counted counted_;
};

}  // namespace

bool Key::covers(std::uint64_t address, std::uint64_t length) const {
  const std::uint64_t offset = address - reinterpret_cast<std::uintptr_t>(memory.data());
  return offset <= memory.size() && length <= memory.size() - offset;
}

std::shared_ptr<Key> Domain::local(std::uint32_t key, const std::byte* start, std::uint32_t length,
                                   bool fabric::Rights::*right) const {
  const auto found = card.keys.find((key & ~Key::local_bit) >> 8U);
  Key* entry = found == card.keys.end() ? nullptr : found->second;
  const bool allowed =
      require(entry != nullptr && entry->domain == this && !entry->window && (entry->value | Key::local_bit) == key,
              "a local key is that of a live registration of the same device") &&
      require(entry->covers(reinterpret_cast<std::uintptr_t>(start), length),
              "local memory lies in its registration") &&
      require(right == nullptr || entry->rights.*right, "a READ's buffer has read_sink, and a receive's local_write");
  return allowed ? entry->shared_from_this() : nullptr;
}

std::shared_ptr<fabric::Device> open_device(const std::shared_ptr<World>& world, Domain& domain) {
  return std::make_shared<StrictDevice>(world, domain);
}

const std::shared_ptr<Key>& key_of(const fabric::Registration& registration) {
  return dynamic_cast<const StrictRegistration&>(registration).key.get();
}

const std::shared_ptr<Key>& key_of(const fabric::Window& window) {
  return dynamic_cast<const StrictWindow&>(window).key.get();
}

}  // namespace longarm::test::strict
