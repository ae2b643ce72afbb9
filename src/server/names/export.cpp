#include "server/names/export.hpp"

#include "base/log.hpp"
#include "base/random.hpp"
#include "memory/gpu/gpu_sharing.hpp"

namespace longarm::detail {
namespace {

fabric::Rights rights_for(const RegionMemory& memory) {
  const bool writable = memory.access == Access::read_write;
  return {.local_write = writable,
          .remote_read = true,
          .remote_write = writable,
          .file = memory.kind == RegionMemory::Kind::file ? &memory : nullptr};
}

}  // namespace

Export::Export(std::shared_ptr<RegionMemory> memory, std::string digest, std::shared_ptr<StatusPage> status)
    : memory_(std::move(memory)),
      status_(std::move(status)),
      id_(random_id()),
      size_(memory_->bytes.size()),
      access_(memory_->access),
      on_gpu_(memory_->kind == RegionMemory::Kind::gpu),
      digest_(std::move(digest)),
      slot_(status_->show(id_)),
      pin_(memory_->bytes, rights_for(*memory_)) {}

void Export::register_in(memory::Domain& domain) {
  const std::lock_guard lock(registering_);
  if (memory_ && !gpu_obstacle(domain)) pin_.keys(domain);
}

void Export::revoke() {
  holders_.close();
  if (!revoked_.exchange(true)) status_->hide(slot_);
}

std::shared_ptr<RegionMemory> Export::release() {
  revoke();
  const std::lock_guard lock(registering_);
  pin_.deregister();
  if (on_gpu_ && memory_ && memory_->descriptor && !memory::wait_for_gpu_clients(memory_->descriptor, id_, 5s)) {
    log(LogLevel::warning, "a local client has stopped in the middle of a write to GPU memory that is being let go of");
  }
  return std::move(memory_);
}

}  // namespace longarm::detail
