#pragma once
// The tightest limits of the process's control group and of those around it, in version 1 or 2 or a mixture.
// Each function gives UINT64_MAX if there is no limit. `root` is the folder that holds `proc` and `sys`.

#include <cstdint>
#include <filesystem>

namespace longarm {

/// Cached files count as free, since the kernel drops them to make room.
std::uint64_t memory_left_in_control_groups(const std::filesystem::path& root = "/");

/// The quota of processor time, rounded up to whole cores.
std::uint64_t cores_in_control_groups(const std::filesystem::path& root = "/");

}  // namespace longarm
