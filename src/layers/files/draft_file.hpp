#pragma once

// Replacing a file so that a kill or a power cut at any step leaves the old one or the new one, whole.

#include <fcntl.h>
#include <sys/types.h>

#include <filesystem>
#include <longarm/bytes.hpp>
#include <string>

#include <atomic>
#include "base/descriptor.hpp"

namespace longarm::files {

inline constexpr int folder_flags = O_PATH | O_DIRECTORY | O_CLOEXEC;

/// A new file that takes its name in one step, once it is on the disk. Until then it has no name, and vanishes however
/// the process ends. Where the file system has no unnamed files, it has a hidden one.
class DraftFile {
 public:
  /// `mode` is for a new file, before the umask. One that replaces another gets that one's mode and owner.
  DraftFile(const std::filesystem::path& path, mode_t mode, std::string hidden_name);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() { discard(); }

  [[nodiscard]] int fd() const { return file_.get(); }
  void write(ConstBytes bytes);
  void commit();
  /// As `commit`, but it returns false if the name is taken.
  [[nodiscard]] bool commit_if_new();
  /// Removes the hidden name, if it has one. Safe in a signal handler.
  void discard() noexcept;

 private:
  void flush_and_name();

  std::string name_;  // For messages.
  std::string leaf_;
  std::string hidden_;
  Descriptor folder_;
  Descriptor file_;
  std::atomic<bool> is_named_ = false;
  std::uint64_t unflushed_ = 0;
};

/// A hidden name that no other draft has.
std::string random_draft_name();

/// Gives an open file the mode and owner of the plain file `leaf` in `folder`, if there is one.
void inherit_mode(int file, int folder, const char* leaf);

/// Starts writing a file's pages to the disk, so that the flush at its end has less to wait for.
void start_flush(int file);

/// Returns when the folder's entries are on the disk. `folder` may be open as a path only.
void flush_folder(int folder, const std::string& action);

}  // namespace longarm::files
