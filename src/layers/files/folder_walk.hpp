#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <string>

namespace longarm::files {

/// Where `sync` keeps unfinished files, in the folder that it fills.
inline constexpr std::string_view sync_drafts = ".longarm-sync";
/// A file among those. While it is there, the folder may have files of two versions. Other users can't look
/// among the drafts, so the sticky bit of the drafts' folder tells them.
inline constexpr std::string_view sync_marker = "placing";

/// Differs when a file's contents may.
std::string file_version(const struct stat& file);

using VisitFile = std::function<void(const std::string& path, const std::string& name, const struct stat& file)>;

/// Visits each file under a folder, with its name under `name`. Links to files are followed, but not those to folders.
/// Unless `quietly`, it warns of what it leaves out.
void walk_folder(const std::filesystem::path& folder, const std::string& name, bool quietly, const VisitFile& visit);

}  // namespace longarm::files
