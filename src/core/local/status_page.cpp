#include "local/status_page.hpp"

#include <algorithm>
#include <atomic>

#include "base/error.hpp"
#include "base/log.hpp"
#include "local/socket.hpp"

namespace longarm::detail {
namespace {

void check_pthread(int code) {
  if (code != 0) throw errno_error("set up the status page's lock", code);
}

}  // namespace

StatusPage::StatusPage()
    : memfd_(create_memfd()), memory_(map_and_seal(memfd_, local::status_page_size, Access::read)) {
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0, "clients read the futex word at the page's start");
  pthread_mutexattr_t attributes;
  check_pthread(pthread_mutexattr_init(&attributes));
  const std::unique_ptr<pthread_mutexattr_t, int (*)(pthread_mutexattr_t*)> owner(&attributes,
                                                                                  pthread_mutexattr_destroy);
  check_pthread(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
  check_pthread(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
  check_pthread(pthread_mutex_init(reinterpret_cast<pthread_mutex_t*>(memory_.bytes().data()), &attributes));
}

std::uint32_t StatusPage::show(std::uint64_t region_id, const std::set<std::uint32_t>& had) {
  const std::lock_guard lock(mutex_);
  const auto fresh =
      std::find_if(free_slots_.rbegin(), free_slots_.rend(), [&](auto slot) { return !had.contains(slot); });
  if (fresh != free_slots_.rend()) {
    std::swap(*fresh, free_slots_.back());
  } else {
    if (slots_used_ == local::status_slots) {
      fail(Errc::host_limit, "a server holds at most {} regions; unpublish some, or join them", local::status_slots);
    }
    free_slots_.push_back(slots_used_++);
  }
  const std::uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  store(slot, region_id);
  return slot;
}

void StatusPage::hide(std::uint32_t slot) {
  store(slot, 0);
  const std::lock_guard lock(mutex_);
  free_slots_.push_back(slot);
}

bool StatusPage::is_crowded() {
  const std::lock_guard lock(mutex_);
  return slots_used_ - free_slots_.size() > local::status_slots / 4;
}

void StatusPage::store(std::uint32_t slot, std::uint64_t value) const {
  std::atomic_ref(reinterpret_cast<std::uint64_t*>(memory_.bytes().data() + local::first_slot_offset)[slot])
      .store(value);
}

StatusPage::Running::Running(StatusPage& page)
    : mutex_(reinterpret_cast<pthread_mutex_t*>(page.memory_.bytes().data())) {
  check_pthread(pthread_mutex_trylock(mutex_));
}

StatusPage::Running::~Running() {
  if (pthread_mutex_unlock(mutex_) != 0) log(LogLevel::error, "cannot tell local clients that the server has stopped");
}

}  // namespace longarm::detail
