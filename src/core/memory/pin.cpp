#include "memory/pin.hpp"

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"

namespace longarm {

Buffer Buffer::slice(std::size_t offset, std::size_t length) const {
  if (offset > size() || length > size() - offset) {
    fail(Errc::out_of_range, "a slice of {} bytes at offset {} goes past the end of a buffer of {} bytes", length,
         offset, size());
  }
  return {pin_, bytes().subspan(offset, length)};
}

namespace detail {

void check_memory_available(std::uint64_t size, std::string_view purpose) {
  if (size < 16_MiB) return;  // Asking costs more than a small allocation.
  if (const std::uint64_t available = available_memory(); size > available) {
    fail(Errc::host_limit, "{} needs {} of memory, but only {} is available; make it smaller, or free some", purpose,
         format_size(size), format_size(available));
  }
}

Pin::Pin(std::size_t size) : rights_(buffer_rights) {
  check_memory_available(size, "a buffer");
  mapping_ = Mapping::anonymous(size);
  bytes_ = mapping_.bytes();
}

const memory::Keys& Pin::find_or_register(memory::Domain& domain) {
  const std::lock_guard lock(mutex_);
  if (const memory::Keys* known = domain.find_keys(this)) return *known;
  std::erase_if(domains_, [](const auto& gone) { return gone.expired(); });
  memory::Keys made(domain, bytes_, rights_);
  domains_.push_back(domain.weak_from_this());
  const memory::Keys& kept = domain.keep_keys(this, std::move(made));
  if (const auto free = std::ranges::find(cache_, nullptr, &Cached::keys); free != cache_.end()) {
    free->keys = &kept;
    free->domain.store(domain.serial(), std::memory_order_release);
  }
  return kept;
}

std::string Pin::gpu_obstacle(memory::Domain& domain) {
  if (known_keys(domain.serial()) != nullptr) return {};
  if (const std::lock_guard lock(mutex_); gpu_obstacles_.contains(domain.serial()))
    return gpu_obstacles_.at(domain.serial());
  std::string obstacle;
  try {
    find_or_register(domain);
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    gpu_obstacles_[domain.serial()] = obstacle = error.what();
  }
  domain.root().note_gpu_trial(obstacle);
  return obstacle;
}

void Pin::add_owner(std::shared_ptr<const void> owner) {
  const std::lock_guard lock(mutex_);
  owners_.insert(std::move(owner));
  has_owner_ = true;
}

void Pin::deregister_in(memory::Domain& domain) {
  const std::lock_guard lock(mutex_);
  for (Cached& entry : cache_) {
    if (entry.domain == domain.serial()) entry.domain = 0;
  }
  domain.retire_keys(this);
}

void Pin::deregister() {
  const std::lock_guard lock(mutex_);
  for (Cached& entry : cache_) entry.domain = 0;
  for (const auto& known : std::exchange(domains_, {})) {
    if (const auto domain = known.lock()) domain->drop_keys(this);
  }
}

}  // namespace detail
}  // namespace longarm
