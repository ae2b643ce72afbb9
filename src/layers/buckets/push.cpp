#include "base/text.hpp"
#include "base/waiting.hpp"
#include "buckets/sender.hpp"
#include "files/folder_walk.hpp"
#include "files/input_file.hpp"

namespace longarm {
namespace {

using buckets::Sender;

struct LocalFile {
  std::string path;
  std::string version;
  std::uint64_t size = 0;
  bool executable = false;
  std::string kept_digest{};  ///< Set if the bucket has the same.
};

class Push {
 public:
  Push(const std::filesystem::path& path, const PushOptions& options) : options_(options) {
    const auto add = [&](const std::string& file, const std::string& name, const struct stat& facts) {
      files_[name.substr(name.empty() ? 0 : 1)] = {
          file, files::file_version(facts), static_cast<std::uint64_t>(facts.st_size), (facts.st_mode & S_IXUSR) != 0};
    };
    struct stat facts {};
    check(stat(path.c_str(), &facts), "read " + quote(path.native()));
    is_folder_ = S_ISDIR(facts.st_mode);
    is_folder_ ? files::walk_folder(path, "", false, add) : add(path == "-" ? "./-" : path, "", facts);
    // An unmounted or mistaken directory would otherwise delete the folder.
    if (files_.empty())
      fail(Errc::invalid_argument, "{} has no files; to delete a folder, use rm -r", quote(path.native()));
  }

  [[nodiscard]] bool is_folder() const { return is_folder_; }

  PushResult run(const Connection& server, const std::string& name) {
    const buckets::Place place = buckets::Place::of(name);
    for (const auto& [inner, file] : files_) {
      if (is_folder_) buckets::check_path(join_names(name, inner));
    }
    for (int tries = 1;; ++tries) {
      try {
        result_ = {.name = name};
        compare(list(server, name), tries < 3);
        send(server, place);
        return result_;
      } catch (const Error& error) {
        // Someone may have replaced a file that was to be kept. The last try keeps none.
        if (error.errc() != Errc::stale || result_.unchanged == 0) throw;
      }
    }
  }

 private:
  void report() const {
    if (options_.progress) options_.progress(result_.bytes, total_);
  }
  template <class T>
  T wait(Operation<T> operation) const {
    return wait_calling([&] { report(); }, std::move(operation));
  }

  [[nodiscard]] std::vector<RegionInfo> list(const Connection& server, const std::string& name) const {
    try {
      if (is_folder_) return wait(server.async_open_folder(name)).regions();
      RegionInfo file = wait(server.async_open(name)).info();
      file.name.clear();
      return {file};
    } catch (const Error& error) {
      // A file that is too large to be pinned can't be opened, but it can be replaced.
      if (error.errc() != Errc::not_found && error.errc() != Errc::host_limit && error.errc() != Errc::device_limit)
        throw;
      return {};
    }
  }

  /// The file as it was found, so that all are of one moment's listing.
  static files::InputFile open_file(const LocalFile& file) {
    files::InputFile input(file.path);
    if (input.length() && input.version() != file.version) {
      fail(Errc::corrupt, "{} changed during the push, so nothing was replaced; push again", input.name());
    }
    return input;
  }

  void compare(const std::vector<RegionInfo>& served, bool may_keep) {
    total_ = 0;
    for (auto& [inner, file] : files_) file.kept_digest.clear();
    for (const RegionInfo& region : served) {
      const auto found = files_.find(region.name);
      if (found == files_.end()) ++result_.deleted;
      if (found == files_.end() || !may_keep) continue;
      LocalFile& file = found->second;
      if (file.size != region.size || file.executable != region.executable) continue;
      if (!std::filesystem::is_regular_file(file.path)) continue;  // A pipe can be read only once.
      files::InputFile input = open_file(file);
      Digest digest;
      while (input.add_to(digest, 32_MiB) > 0) report();
      if (digest.text() == region.digest) file.kept_digest = region.digest;
    }
  }

  void send(const Connection& server, const buckets::Place& place) {
    std::uint64_t room = 0;
    for (const auto& [inner, file] : files_) {
      if (!file.kept_digest.empty()) continue;
      total_ += file.size;
      room += buckets::room_for(file.size);
    }
    Sender sender(server, place, is_folder_);
    try {
      wait(sender.begin(room));
      for (const auto& [inner, file] : files_) {
        file.kept_digest.empty() ? send_file(sender, inner, file) : wait(sender.keep_file(inner, file.kept_digest));
        ++(file.kept_digest.empty() ? result_.sent : result_.unchanged);
      }
      wait(sender.commit());
    } catch (...) {
      if (auto call = sender.abort()) call->wait_for(100ms);
      throw;
    }
  }

  void send_file(Sender& sender, const std::string& inner, const LocalFile& file) {
    files::InputFile input = open_file(file);
    wait(sender.start_file(inner, file.size, file.executable));
    const auto read = [&](Bytes into) { return input.read(into); };
    // Some files, such as those of /proc, are longer than they claim.
    for (std::uint64_t done = 0, got = 1; got > 0; done += got) {
      while (!input.ready()) wait(sender.client().async_sleep(1ms));
      got = wait(sender.append_from(read, done <= file.size ? file.size - done + 1 : 1_MiB));
      result_.bytes += got;
      report();
    }
  }

  const PushOptions& options_;
  bool is_folder_ = false;
  std::map<std::string, LocalFile> files_;
  PushResult result_;
  std::uint64_t total_ = 0;
};

}  // namespace

PushResult push(const Client& client, const std::filesystem::path& path, std::string_view location,
                const PushOptions& options) {
  Push push(path, options);
  const Bucket bucket(client, location);
  const bool keeps_name =
      bucket.name().find('/') == std::string::npos || (!push.is_folder() && location.ends_with('/'));
  const std::string own_name = (std::filesystem::absolute(path) / "").lexically_normal().parent_path().filename();
  return push.run(bucket.connection(), keeps_name ? join_names(bucket.name(), own_name) : bucket.name());
}

Operation<PushResult> async_push(const Client& client, const std::filesystem::path& path, std::string_view location,
                                 const PushOptions& options) {
  return run_on_own_client<PushResult>(
      client, [path, location = std::string(location), options](const Client& own, const std::function<void()>& check) {
        return push(own, path, location, {[&](std::uint64_t sent, std::uint64_t total) {
                      check();
                      if (options.progress) options.progress(sent, total);
                    }});
      });
}

}  // namespace longarm
