#pragma once
// What this host allows the process.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace longarm {

std::size_t page_size();

/// The cores that this process may run on, or fewer if its control groups give it less processor time than that.
unsigned usable_cores();

/// What can be allocated without swapping, within the process's control groups.
std::uint64_t available_memory();

/// The entries of a folder, such as one of sysfs, sorted. Empty if it can't be read.
std::vector<std::string> names_in(const std::filesystem::path& folder);

std::uint64_t descriptor_limit();
std::uint64_t descriptors_in_use();

/// Nothing if there is no limit, or the process may ignore it.
std::optional<std::uint64_t> locked_memory_limit();
/// What the process has pinned or locked so far.
std::uint64_t locked_memory_in_use();
/// How much more memory may be pinned, after leaving the library room for its own.
std::uint64_t spare_locked_memory();
/// Says how much locked memory is needed for `more` bytes on top of that, the limit, and how to raise it.
std::string explain_locked_memory(std::uint64_t more);

}  // namespace longarm
