#include "memory/domain.hpp"

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memory/gpu/gpu.hpp"
#include "memory/gpu/gpu_access.hpp"

namespace longarm::memory {
namespace {

// The least that any known device takes in one registration or window. Trying more first would be slow:
// a device may pin every page before it refuses.
constexpr std::uint64_t largest_piece = 1_GiB;

fabric::Capabilities lowered(fabric::Capabilities capabilities, const Limits& limits) {
  const auto lower = [](std::uint64_t& value, std::optional<std::uint64_t> limit) {
    value = std::min(value, limit.value_or(value));
  };
  lower(capabilities.max_mr, limits.max_mr);
  lower(capabilities.max_mr_size, limits.max_mr_size);
  lower(capabilities.max_mr_size, largest_piece);
  lower(capabilities.max_msg_sz, limits.max_msg_sz);
  lower(capabilities.max_qp, limits.max_qp);
  lower(capabilities.max_cqe, limits.max_cqe);
  lower(capabilities.max_qp_rd_atom, limits.max_qp_rd_atom);
  lower(capabilities.max_qp_init_rd_atom, limits.max_qp_rd_atom);
  lower(capabilities.max_mw, limits.max_mw);
  lower(capabilities.max_srq, limits.max_srq);
  return capabilities;
}

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

ResourceCounter::Token ResourceCounter::try_take() {
  std::uint64_t used = used_;
  do {
    if (used >= limit_) return nullptr;
  } while (!used_.compare_exchange_weak(used, used + 1));
  return Token(this);
}

ResourceCounter::Token ResourceCounter::take() {
  if (Token token = try_take()) return token;
  fail(Errc::device_limit, "device {} is at its limit of {} ({}); raise the limit if you lowered it, or use fewer",
       device_, limit_, limit_name_);
}

namespace {

/// Registering succeeds on hosts where the transfers then fail, so the way between the two is looked at first.
void check_path_to_gpu(const Domain& domain, const Gpu& gpu) {
  const std::string setting = lower_case(environment("LONGARM_GPU_DIRECT"));
  if (setting == "on") return;
  if (setting == "off") fail(Errc::no_device, "LONGARM_GPU_DIRECT is off");
  if (!setting.empty() && setting != "auto")
    fail(Errc::no_device, "LONGARM_GPU_DIRECT is {}, but it must be auto, on or off", quote(setting));
  const std::string obstacle = domain.device().place().obstacle_to(gpu.place());
  if (obstacle.empty()) return;
  fail(Errc::no_device, "{} may not reach GPU {}: {}; to try all the same, set LONGARM_GPU_DIRECT=on", domain.name(),
       gpu.number(), obstacle);
}

}  // namespace

Keys::Keys(Domain& domain, ConstBytes memory, fabric::Rights rights) : domain_(domain) {
  if (is_on_gpu(memory)) {
    rights.gpu = &gpu_access();
    if (domain.capabilities().autonomous) check_path_to_gpu(domain, Gpu::of(memory.data()));
    synchronise_blocking_copies(memory);
  }
  const std::size_t page = page_size();
  std::uint64_t most = std::max(page, domain.capabilities().max_mr_size / page * page);
  for (ConstBytes rest = memory; !rest.empty();) {
    const std::size_t into_page = reinterpret_cast<std::uintptr_t>(rest.data()) % page;
    const ConstBytes part = rest.first(std::min(rest.size(), most - into_page));
    Segment piece{.begin = part.data(),
                  .end = part.data() + part.size(),
                  .counted = domain.root().registrations_.take(),
                  .registration = domain.device().register_memory(part, rights)};
    if (piece.registration) {
      piece.local_key = piece.registration->local_key();
      piece.remote_key = piece.registration->remote_key();
      pieces_.push_back(std::move(piece));
      ++domain.root().registrations_made_;
      rest = rest.subspan(part.size());
      continue;
    }
    const std::uint64_t to_lock = (into_page + rest.size() + page - 1) / page * page;
    if (const auto limit = locked_memory_limit(); limit && locked_memory_in_use() + to_lock > *limit) {
      fail(Errc::host_limit, "cannot register {} with {}: {}", format_size(memory.size()), domain.name(),
           explain_locked_memory(to_lock));
    }
    // The device's real limit may be lower than it says.
    most = std::bit_floor(into_page + part.size() - 1);
    if (most < page) {
      fail(Errc::device_limit, "cannot register {} with {}: the device or the host is out of memory after {}",
           format_size(memory.size()), domain.name(), format_size(memory.size() - rest.size()));
    }
  }
  domain.root().registered_bytes_ += memory.size();
}

Keys::~Keys() { deregister(); }

void Keys::deregister() {
  if (pieces_.empty() || !pieces_.front().registration) return;
  domain_.root().registered_bytes_ -= pieces_.back().end - pieces_.front().begin;
  for (Segment& piece : pieces_) {
    piece.registration.reset();
    piece.counted.reset();
  }
}

const Keys::Segment& Keys::search(const std::byte* address) const {
  return *std::partition_point(pieces_.begin(), pieces_.end(),
                               [&](const Segment& piece) { return piece.end <= address; });
}

Domain::Domain(std::shared_ptr<fabric::Fabric> fabric, std::shared_ptr<fabric::Device> device, Transport transport,
               const Limits& limits)
    : fabric_(std::move(fabric)),
      device_(std::move(device)),
      transport_(transport),
      capabilities_(lowered(device_->capabilities(), limits)),
      serial_(next_serial()),
      queue_pairs_(name(), "max_qp", capabilities_.max_qp),
      registrations_(name(), "max_mr", capabilities_.max_mr),
      windows_(name(), "max_mw", capabilities_.max_mw),
      completion_queues_(name(), "max_cq", capabilities_.max_cq),
      receive_queues_(name(), "max_srq", capabilities_.max_srq) {}

Domain::Domain(std::shared_ptr<Domain> root)
    : Domain(root->fabric_, root->device_->open_sibling(), root->transport_, {}) {
  capabilities_ = root->capabilities_;
  root_ = std::move(root);
}

void Domain::note(fabric::DeviceEvent event) {
  const bool up = event == fabric::DeviceEvent::port_up;
  const bool changed = up_.exchange(up) != up;
  if (event == fabric::DeviceEvent::removed) {
    log(LogLevel::warning, "device {} was removed", name());
  } else if (changed) {
    log(up ? LogLevel::info : LogLevel::warning, "a port of device {} is {}", name(), up ? "up" : "down");
  }
}

DeviceStatus Domain::status() const {
  return {.name = name(),
          .transport = transport_,
          .up = up_,
          .queue_pairs = queue_pairs_.use(),
          .registrations = registrations_.use(),
          .windows = windows_.use(),
          .completion_queues = completion_queues_.use(),
          .shared_receive_queues = receive_queues_.use(),
          .registered_bytes = registered_bytes_,
          .registrations_made = registrations_made_,
          .gpu_way = gpu_way()};
}

void Domain::note_gpu_trial(std::string obstacle) {
  const std::lock_guard lock(mutex_);
  gpu_obstacle_ = std::move(obstacle);
}

std::string Domain::gpu_way() const {
  if (!capabilities_.needs_registration) return "pinned host pieces, as always on tcp";
  const std::lock_guard lock(mutex_);
  if (!gpu_obstacle_) return "pinned host pieces, since no GPU memory has been pinned or served";
  if (gpu_obstacle_->empty()) return "the card itself, for GPU memory that is pinned or served";
  return "pinned host pieces, and tcp for served GPU memory, since " + *gpu_obstacle_;
}

const Keys* Domain::find_keys(const void* identity) {
  const std::lock_guard lock(mutex_);
  const auto found = kept_.find(identity);
  return found == kept_.end() ? nullptr : &found->second;
}

const Keys& Domain::keep_keys(const void* identity, Keys keys) {
  const std::lock_guard lock(mutex_);
  return kept_.emplace(identity, std::move(keys)).first->second;
}

void Domain::drop_keys(const void* identity) {
  decltype(kept_)::node_type dropped;  // Deregistering can be slow, so it happens outside the lock.
  const std::lock_guard lock(mutex_);
  dropped = kept_.extract(identity);
}

void Domain::retire_keys(const void* identity) {
  std::unique_lock lock(mutex_);
  if (!kept_.contains(identity)) return;
  Keys& keys = retired_.emplace_back(kept_.extract(identity)).mapped();
  lock.unlock();
  keys.deregister();
}

}  // namespace longarm::memory
