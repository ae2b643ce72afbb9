#include "server/names/served_region.hpp"

#include <algorithm>
#include "base/log.hpp"
#include "base/random.hpp"
#include "memory/gpu/gpu_sharing.hpp"

namespace longarm::detail {
namespace {

void deregister(const std::vector<std::shared_ptr<Grant>>& grants) {
  for (const auto& grant : grants) {
    if (grant->pin) grant->pin->deregister();
  }
}

}  // namespace

ServedRegion::ServedRegion(std::shared_ptr<RegionMemory> memory, std::string digest, std::shared_ptr<StatusPage> status)
    : memory_(std::move(memory)),
      status_(std::move(status)),
      id_(random_id()),
      bytes_(memory_->bytes),
      size_(memory_->size()),
      mapped_when_open_(memory_->kind == RegionMemory::Kind::unmapped),
      access_(memory_->access),
      on_gpu_(memory_->kind == RegionMemory::Kind::gpu),
      executable_(memory_->executable),
      digest_(std::move(digest)) {}

std::shared_ptr<Grant> ServedRegion::grant(const std::string& token, Access access, UsageTable& usage,
                                           std::string_view name) {
  access = std::min(access, access_);
  const std::lock_guard lock(grants_mutex_);
  if (revoked_) return nullptr;
  for (const auto& known : grants_) {
    if (known->token != token || known->access != access) continue;
    if (!known->pin) give_pin(*known);
    return known;
  }
  const auto made = std::make_shared<Grant>(Grant{token, access, usage.of(token, name)});
  give_pin(*made);
  grants_.reserve(grants_.size() + 1);
  made->status_slot = status_->show(id_, withdrawn_slots_);
  return grants_.emplace_back(made);
}

void ServedRegion::give_pin(Grant& grant) {
  if (mapped_when_open_) {
    grant.mapped = mapped_.lock();
    if (!grant.mapped) mapped_ = grant.mapped = map_file(memory_->file_name, memory_->file_stamp);
  }
  const RegionMemory& memory = *(grant.memory = mapped_when_open_ ? grant.mapped.get() : memory_.get());
  const bool writes = grant.access == Access::read_write;
  grant.pin = std::make_unique<Pin>(memory.bytes,
                                    fabric::Rights{.local_write = writes,
                                                   .remote_read = true,
                                                   .remote_write = writes,
                                                   .file = memory.kind == RegionMemory::Kind::file ? &memory : nullptr,
                                                   .traffic = grant.usage.get()});
}

std::shared_ptr<const RegionMemory> ServedRegion::mapped() {
  const std::lock_guard lock(grants_mutex_);
  return mapped_.lock();
}

// A session becomes a holder before it asks for its grant, which then gets a pin again.
void ServedRegion::unmap_if_unused() {
  const std::unique_lock registering(registering_, std::try_to_lock);
  if (!registering) return;
  std::vector<std::shared_ptr<const RegionMemory>> mappings;
  std::vector<std::unique_ptr<Pin>> pins;
  const std::lock_guard lock(grants_mutex_);
  if (!holders_.list(1).empty()) return;
  for (const auto& grant : grants_) {
    mappings.push_back(std::move(grant->mapped));
    pins.push_back(std::move(grant->pin));
  }
  // A local client whose connection has broken still looks at its slot, so that stays while there are plenty.
  if (revoked_ || !status_->is_crowded()) return;
  for (const auto& grant : std::exchange(grants_, {})) status_->hide(grant->status_slot);
}

void ServedRegion::register_in(Grant& grant, memory::Domain& domain) {
  const std::lock_guard registering(registering_);
  if (const std::lock_guard lock(grants_mutex_); !grant.pin) return;
  if (memory_ && !gpu_obstacle(grant, domain)) grant.pin->keys(domain);
}

void ServedRegion::withdraw(const std::function<bool(const Grant&)>& unwanted, bool cuts_off) {
  const std::lock_guard registering(registering_);
  std::vector<std::shared_ptr<Grant>> ended;
  std::unique_lock lock(grants_mutex_);
  std::erase_if(grants_, [&](const std::shared_ptr<Grant>& grant) {
    if (!unwanted(*grant)) return false;
    if (cuts_off) withdrawn_slots_.insert(grant->status_slot);
    if (!revoked_) status_->hide(grant->status_slot);
    ended.push_back(grant);
    return true;
  });
  lock.unlock();
  deregister(ended);
}

bool ServedRegion::has_named_grant() {
  const std::lock_guard lock(grants_mutex_);
  return std::ranges::any_of(grants_, [](const auto& grant) { return !grant->token.empty(); });
}

void ServedRegion::revoke() {
  holders_.close();
  const std::lock_guard lock(grants_mutex_);
  if (revoked_.exchange(true)) return;
  for (const auto& grant : grants_) status_->hide(grant->status_slot);
}

std::shared_ptr<RegionMemory> ServedRegion::release() {
  revoke();
  const std::lock_guard lock(registering_);
  deregister(grants_);  // Only `withdraw` could change them now.
  if (on_gpu_ && memory_ && memory_->descriptor && !memory::wait_for_gpu_clients(memory_->descriptor, id_, 5s)) {
    log(LogLevel::warning, "a local client has stopped in the middle of a write to GPU memory that is being let go of");
  } else if (on_gpu_ && memory_ && memory_->descriptor &&
             !memory::wait_for_gpu_mappings(memory_->descriptor, id_, 1s)) {
    log(LogLevel::warning, "a local client that is stopped keeps GPU memory allocated that this server has let go of");
  }
  return std::move(memory_);
}

}  // namespace longarm::detail
