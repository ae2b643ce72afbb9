#include "base/host.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <longarm/bytes.hpp>

#include "base/control_groups.hpp"
#include "base/error.hpp"
#include "base/kernel_files.hpp"
#include "base/units.hpp"

namespace longarm {
namespace {

// CAP_IPC_LOCK lifts the limit only in the first user namespace, whose map covers every id.
bool may_lock_any_amount() {
  const std::uint64_t effective = labelled_number("/proc/self/status", "CapEff:", 16).value_or(0);
  const std::string map = labelled_line("/proc/self/uid_map", "").value_or("4294967295");
  return (effective >> CAP_IPC_LOCK & 1U) != 0 && map.ends_with("4294967295");
}

rlim_t soft_limit(int resource) {
  rlimit limit{};
  check(getrlimit(resource, &limit), "read a resource limit");
  return limit.rlim_cur;
}

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

unsigned usable_cores() {
  cpu_set_t cores;
  // The call fails if the host has more cores than the set holds.
  const int allowed = sched_getaffinity(0, sizeof cores, &cores) < 0 ? CPU_SETSIZE : CPU_COUNT(&cores);
  return static_cast<unsigned>(std::min<std::uint64_t>(allowed, cores_in_control_groups()));
}

std::uint64_t available_memory() {
  const auto kibibytes = labelled_number("/proc/meminfo", "MemAvailable:");
  const std::uint64_t room = memory_left_in_control_groups();
  return kibibytes ? std::min(*kibibytes * 1024, room) : room;
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(folder, unreadable), end; entry != end; entry.increment(unreadable)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::uint64_t descriptor_limit() { return soft_limit(RLIMIT_NOFILE); }

std::uint64_t descriptors_in_use() { return names_in("/proc/self/fd").size(); }

std::optional<std::uint64_t> locked_memory_limit() {
  const rlim_t limit = soft_limit(RLIMIT_MEMLOCK);
  if (limit == RLIM_INFINITY || may_lock_any_amount()) return std::nullopt;
  return limit;
}

std::uint64_t locked_memory_in_use() { return labelled_number("/proc/self/status", "VmPin:").value_or(0) * 1024; }

std::uint64_t spare_locked_memory() {
  const auto limit = locked_memory_limit();
  return limit ? *limit - std::min(*limit, locked_memory_in_use() + 1_MiB) : UINT64_MAX;
}

std::string explain_locked_memory(std::uint64_t more) {
  return fmt::format(
      "{} of locked memory is needed, but the limit is {}; raise it with `ulimit -l unlimited`, "
      "LimitMEMLOCK=infinity under systemd or `--ulimit memlock=-1` for a container",
      format_size(locked_memory_in_use() + more), format_size(soft_limit(RLIMIT_MEMLOCK)));
}

}  // namespace longarm
