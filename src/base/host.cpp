#include "base/host.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "base/error.hpp"
#include "base/units.hpp"

namespace longarm {
namespace {

/// The rest of the first line of `file` that starts with `label`.
std::optional<std::string> labelled_line(const std::filesystem::path& file, std::string_view label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return std::nullopt;
}

std::optional<std::uint64_t> labelled_number(const std::filesystem::path& file, std::string_view label, int base = 10) {
  const auto text = labelled_line(file, label);
  if (!text) return std::nullopt;
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(text->c_str(), &end, base);
  return end == text->c_str() ? std::nullopt : std::optional(number);
}

std::uint64_t room_in_control_group() {
  std::uint64_t room = std::numeric_limits<std::uint64_t>::max();
  const std::filesystem::path own = labelled_line("/proc/self/cgroup", "0::/").value_or("");
  for (std::filesystem::path group = own;; group = group.parent_path()) {
    const std::filesystem::path folder = "/sys/fs/cgroup" / group;
    if (const auto limit = labelled_number(folder / "memory.max", "")) {
      const std::uint64_t cache = labelled_number(folder / "memory.stat", "inactive_file ").value_or(0) +
                                  labelled_number(folder / "memory.stat", "active_file ").value_or(0);
      const std::uint64_t used = labelled_number(folder / "memory.current", "").value_or(0);
      room = std::min(room, *limit + cache - std::min(used, *limit + cache));
    }
    if (group.empty()) return room;
  }
}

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

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

unsigned usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) < 0) return CPU_SETSIZE;  // More cores than the set holds.
  return static_cast<unsigned>(CPU_COUNT(&cores));
}

std::uint64_t available_memory() {
  const auto kibibytes = labelled_number("/proc/meminfo", "MemAvailable:");
  return kibibytes ? std::min(*kibibytes * 1024, room_in_control_group()) : room_in_control_group();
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

std::string explain_locked_memory(std::uint64_t more) {
  return fmt::format(
      "{} of locked memory is needed, but the limit is {}; raise it with `ulimit -l unlimited`, "
      "LimitMEMLOCK=infinity under systemd or `--ulimit memlock=-1` for a container",
      format_size(locked_memory_in_use() + more), format_size(soft_limit(RLIMIT_MEMLOCK)));
}

}  // namespace longarm
