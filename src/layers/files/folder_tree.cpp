#include "files/folder_tree.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "files/draft_file.hpp"

namespace longarm::files {
namespace {

bool stays_inside(std::string_view relative) {
  const std::string enclosed = fmt::format("/{}/", relative);
  const auto has = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
}

}  // namespace

std::vector<std::string> paths_under(const std::string& prefix, const std::vector<RegionInfo>& regions,
                                     const std::string& root) {
  std::vector<std::string> paths;
  for (const RegionInfo& region : regions) {
    if (!region.name.starts_with(prefix) || !stays_inside(region.name.substr(prefix.size()))) {
      fail(Errc::access_denied, "region {} is not a path inside {}, so nothing was fetched; read regions one by one",
           quote(region.name), quote(root));
    }
    paths.push_back(region.name.substr(prefix.size()));
  }
  return paths;
}

FolderTree::FolderTree(std::string root) : root_(std::move(root)) {
  std::error_code error;
  std::filesystem::path outer;
  for (const std::filesystem::path& part : std::filesystem::path(root_)) {
    outer /= part;
    if (std::filesystem::create_directory(outer, error)) made_.push_back(outer);
    if (error) throw errno_error("make folder " + quote(root_), error.value());
  }
  root_descriptor_ = Descriptor(check(::open(root_.c_str(), folder_flags), "write in " + quote(root_)));
}

int FolderTree::parent_of(const std::filesystem::path& file) {
  const std::filesystem::path wanted = file.parent_path();
  if (wanted.empty()) return root_descriptor_.get();
  if (parent_ && wanted == parent_path_) return parent_.get();

  const std::string action = "write " + shown_name(file);
  Descriptor folder;
  std::filesystem::path reached = root_;
  for (const std::filesystem::path& part : wanted) {
    const int outer = folder ? folder.get() : root_descriptor_.get();
    reached /= part;
    if (mkdirat(outer, part.c_str(), 0777) == 0) {
      made_.push_back(reached);
    } else if (errno != EEXIST) {
      throw errno_error(action);
    }
    const int inner = openat(outer, part.c_str(), folder_flags | O_NOFOLLOW);
    if (inner < 0 && errno == ENOTDIR) {
      fail(Errc::access_denied, "cannot {}: {} is a file or a symbolic link, not a folder; remove it", action,
           quote(part.string()));
    }
    folder = Descriptor(check(inner, action));
  }
  parent_path_ = wanted;
  parent_ = std::move(folder);
  return parent_.get();
}

std::string FolderTree::shown_name(const std::filesystem::path& file) const { return quote((root_ / file).string()); }

void FolderTree::flush_made() const {
  for (const std::filesystem::path& folder : made_) {
    const std::string action = "make folder " + quote(folder.string());
    flush_folder(Descriptor(check(::open((folder / "..").c_str(), folder_flags), action)).get(), action);
  }
}

void FolderTree::remove_made() {
  for (auto folder = made_.rbegin(); folder != made_.rend(); ++folder) std::ignore = rmdir(folder->c_str());
}

}  // namespace longarm::files
