#pragma once

#include <mutex>
#include <set>
#include <vector>

#include "memory/region_memory.hpp"

namespace longarm::detail {

/// Tells `local` clients, who map it read-only, whether the server runs and which regions are live. Thread-safe.
class StatusPage {
 public:
  StatusPage();
  [[nodiscard]] int fd() const { return memfd_.get(); }

  /// Returns the slot that shows the region as live. It is none of those that it `had`, where a client that was cut off
  /// may still look.
  std::uint32_t show(std::uint64_t region_id, const std::set<std::uint32_t>& had);
  void hide(std::uint32_t slot);
  /// Whether more than a quarter of the slots are in use.
  [[nodiscard]] bool is_crowded();

  /// Shows the server as running for as long as it lives. If its thread dies first, the kernel clears the sign.
  class Running {
   public:
    explicit Running(StatusPage& page);
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

   private:
    pthread_mutex_t* mutex_;
  };

 private:
  void store(std::uint32_t slot, std::uint64_t value) const;

  Descriptor memfd_;
  Mapping memory_;
  std::mutex mutex_;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_used_ = 0;
};

}  // namespace longarm::detail
