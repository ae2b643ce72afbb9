#include "base/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/kernel_files.hpp"

namespace longarm {
namespace {

namespace fs = std::filesystem;

bool has_item(const std::string& comma_list, const std::string& item) {
  return ("," + comma_list + ",").find("," + item + ",") != std::string::npos;
}

/// The process's place in the hierarchy that has a controller.
struct Membership {
  bool version_1 = false;
  fs::path group;
};

std::optional<Membership> membership_for(const fs::path& root, const std::string& controller) {
  std::optional<Membership> unified;
  std::ifstream lines(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group)) {
    if (has_item(controllers, controller)) return Membership{true, group};
    if (number == "0") unified = Membership{false, group};
  }
  return unified;
}

/// mountinfo writes white space and backslashes as a backslash and three octal digits.
std::string without_octal_escapes(const std::string& field) {
  std::string text;
  for (std::size_t at = 0; at < field.size(); ++at) {
    const bool escaped = field[at] == '\\' && at + 3 < field.size();
    const auto digit = [&] { return field[++at] - '0'; };
    int code = escaped ? 0 : field[at];
    for (int count = 0; escaped && count < 3; ++count) code = code * 8 + digit();
    text += static_cast<char>(code);
  }
  return text;
}

/// `top`, and each folder from there down to `top / below`. None if `below` leads out of `top`.
std::vector<fs::path> folders_down_to(const fs::path& top, const fs::path& below) {
  std::vector<fs::path> folders{top};
  for (const fs::path& part : below) {
    if (part == "..") return {};
    if (part != ".") folders.push_back(folders.back() / part);
  }
  return folders;
}

/// The folders of the process's group and of those around it, as far out as they are mounted.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  const std::optional<Membership> own = membership_for(root, controller);
  if (!own) return {};
  std::vector<fs::path> longest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t type = line.find(own->version_1 ? " - cgroup " : " - cgroup2 ");
    if (type == std::string::npos) continue;
    if (own->version_1 && !has_item(line.substr(line.rfind(' ') + 1), controller)) continue;
    std::string skipped;
    std::string mounted_group;  // A container is often shown only its own part of the hierarchy.
    std::string mount_point;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    std::vector<fs::path> folders =
        folders_down_to(root / fs::path(without_octal_escapes(mount_point)).relative_path(),
                        own->group.lexically_relative(without_octal_escapes(mounted_group)));
    std::error_code hidden;
    if (folders.size() > longest.size() && fs::exists(folders.back(), hidden)) longest = std::move(folders);
  }
  if (!longest.empty()) return longest;
  // Sandboxes that imitate these files don't always list them as mounts.
  return folders_down_to(root / "sys/fs/cgroup" / (own->version_1 ? controller : ""), own->group.relative_path());
}

std::uint64_t memory_left_in(const fs::path& group) {
  const fs::path statistics = group / "memory.stat";
  std::optional<std::uint64_t> limit = labelled_number(group / "memory.max", "");
  const bool version_1 = !limit;
  if (version_1) {
    limit = labelled_number(group / "memory.limit_in_bytes", "");
    if (!limit) return UINT64_MAX;
    // This one also covers the groups above the mount.
    limit = std::min(*limit, labelled_number(statistics, "hierarchical_memory_limit ").value_or(*limit));
  }
  const std::string prefix = version_1 ? "total_" : "";
  const std::uint64_t cache = labelled_number(statistics, prefix + "inactive_file ").value_or(0) +
                              labelled_number(statistics, prefix + "active_file ").value_or(0);
  const std::uint64_t used =
      labelled_number(group / (version_1 ? "memory.usage_in_bytes" : "memory.current"), "").value_or(0);
  return *limit - std::min(*limit, used - std::min(used, cache));
}

// No quota is written as "max" in version 2, and as -1 in version 1.
std::uint64_t cores_in(const fs::path& group) {
  std::uint64_t quota = 0;
  std::uint64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    quota = labelled_number(group / "cpu.cfs_quota_us", "").value_or(0);
    period = labelled_number(group / "cpu.cfs_period_us", "").value_or(0);
  }
  return quota == 0 || period == 0 ? UINT64_MAX : (quota - 1) / period + 1;
}

std::uint64_t least_of(const std::vector<fs::path>& groups, std::uint64_t (*limit_of)(const fs::path&)) {
  std::uint64_t least = UINT64_MAX;
  for (const fs::path& group : groups) least = std::min(least, limit_of(group));
  return least;
}

}  // namespace

std::uint64_t memory_left_in_control_groups(const fs::path& root) {
  return least_of(group_folders(root, "memory"), memory_left_in);
}

std::uint64_t cores_in_control_groups(const fs::path& root) { return least_of(group_folders(root, "cpu"), cores_in); }

}  // namespace longarm
