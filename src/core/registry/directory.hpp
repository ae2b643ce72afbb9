#pragma once
// The registry that is a directory, with one file for each server.

#include <filesystem>

#include "registry/registry.hpp"

namespace longarm::registry {

enum class Sharing {
  by_permissions,  ///< Whoever may write to the directory may register.
  owner_only,      ///< The directory is refused unless it is this user's own, and closed to all others.
};

std::shared_ptr<Registry> open_directory(std::filesystem::path path, Sharing sharing);

}  // namespace longarm::registry
