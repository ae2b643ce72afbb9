#include "cli/data/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/process.hpp"

namespace longarm::cli {
namespace {

std::atomic<files::DraftFile*> draft_to_discard = nullptr;

void discard_draft_and_die(int signal) {
  if (files::DraftFile* draft = draft_to_discard) draft->discard();
  die_of(signal);
}

/// Follows links to the name that is to be replaced. Nothing if they lead to a descriptor, as /dev/stdout does.
std::optional<std::filesystem::path> follow_links(std::filesystem::path path) {
  std::error_code error;
  while (std::filesystem::is_symlink(path, error)) {
    const std::filesystem::path folder = std::filesystem::canonical(std::filesystem::absolute(path).parent_path());
    if (folder.string().starts_with("/proc/")) return std::nullopt;
    path = folder / std::filesystem::read_symlink(path);
  }
  return path;
}

}  // namespace

OutputFile::OutputFile(const std::string& path, bool executable)
    : name_(is_standard_output(path) ? "standard output" : quote(path)) {
  const std::string action = "write " + name_;
  if (is_standard_output(path)) {
    as_it_is_ = Descriptor(check(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), action));
    return;
  }
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) throw errno_error(action);  // Such as a loop of links.
  const auto target = follow_links(path);
  if (!target || (exists && !S_ISREG(existing.st_mode))) {
    const int append = S_ISREG(existing.st_mode) ? O_APPEND : 0;
    as_it_is_ = Descriptor(check(::open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC | append), action));
    return;
  }
  if (exists) check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS), action);
  draft_to_discard = &draft_.emplace(*target, executable ? 0777 : 0666, files::random_draft_name());
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, discard_draft_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

OutputFile::~OutputFile() { draft_to_discard = nullptr; }

void OutputFile::write(ConstBytes bytes) {
  if (draft_) return draft_->write(bytes);
  unblock_signal(SIGPIPE);  // A pool's thread blocks it, but a reader that leaves should end the command quietly.
  write_all(as_it_is_.get(), bytes, name_);
}

void OutputFile::commit() {
  if (draft_) return draft_->commit();
  // A network file system may report a failed write only when the file is closed.
  check(::close(check(fcntl(as_it_is_.get(), F_DUPFD_CLOEXEC, 0), "write " + name_)), "write " + name_);
}

}  // namespace longarm::cli
