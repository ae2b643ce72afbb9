#pragma once
// Buckets: folders of one server in which clients create, replace and delete. What they hold are ordinary read-only
// regions with digests.

#include <filesystem>
#include <longarm/client.hpp>

namespace longarm {

class Server;

namespace buckets {
class Ledger;
class Sender;
}  // namespace buckets

/// The most files in a bucket, and in all of its open uploads together.
inline constexpr std::size_t max_bucket_files = 500'000;
/// The most open uploads of a bucket, and of one connection to it.
inline constexpr std::size_t max_uploads = 1024;
inline constexpr std::size_t max_uploads_per_connection = 64;

struct BucketHostOptions {
  /// Keeps the files here, where they outlive the server and take no memory but page cache. The directory is empty, or
  /// was a bucket's before. With none, they are in memory only.
  std::filesystem::path dir{};
};

/// Makes `name/` a bucket, for as long as the server runs. Copies share it, and any thread may use it.
///
/// A bucket never evicts. Each file takes whole blocks of 4 KiB of its capacity, until its last reader has let go.
class LONGARM_API BucketHost {
 public:
  /// `name` has no slash.
  BucketHost(Server& server, std::string_view name, std::uint64_t capacity, const BucketHostOptions& options = {});

  [[nodiscard]] BucketStatus status() const;

 private:
  std::shared_ptr<buckets::Ledger> ledger_;
};

struct UploadOptions {
  /// Reserves room for this many bytes first, so that a full bucket refuses the upload before any move. More may be
  /// sent.
  std::uint64_t size = 0;
  /// For the one file of `Bucket::create`. A folder's files each get theirs from `Upload::put`.
  bool executable = false;
};

/// A new file or folder, which appears whole at `commit`, or not at all. Copies share it. It is dropped with the last
/// of them, with its connection, and when any of its operations fails.
///
/// It runs one operation at a time. Keep an operation's data, in host or GPU memory, alive and unchanged until it ends.
/// Small data is sent later, so its failure may show only at `commit`.
class LONGARM_API Upload {
 public:
  [[nodiscard]] Client client() const;

  /// Adds a file to a folder's upload, under its name within the folder.
  void put(std::string_view name, ConstBytes data, bool executable = false) const;
  Operation<void> async_put(std::string_view name, ConstBytes data, bool executable = false) const;
  /// Adds these pieces to the end of the file that was put last, or of the one file of `Bucket::create`.
  void append(std::vector<ConstBytes> pieces) const;
  Operation<void> async_append(std::vector<ConstBytes> pieces) const;

  /// Replaces what had the name, in one step. With `dir`, it is on the disk by then. Of two uploads to one name, the
  /// later commit wins. After `connection_lost` or `timed_out`, the name has either version, whole.
  void commit() const;
  Operation<void> async_commit() const;
  /// As `commit`, but if the name is taken, it drops the upload and returns false.
  [[nodiscard]] bool commit_if_new() const;
  Operation<bool> async_commit_if_new() const;
  /// Drops it now, whatever copies remain. It does nothing after a commit.
  void abort() const;

 private:
  friend class Bucket;
  explicit Upload(std::shared_ptr<buckets::Sender> sender) : sender_(std::move(sender)) {}

  std::shared_ptr<buckets::Sender> sender_;
};

/// A bucket, or a folder in one. Copies share it, and it follows its client's rule on threads.
///
/// Names are relative paths, with no empty part, `.`, `..` or part that starts with `.longarm-`. With the bucket's own
/// name they have up to 255 bytes. A file and a folder can't have the same name. A full bucket gives `host_limit`.
class LONGARM_API Bucket {
 public:
  /// `location` is `ADDRESS/BUCKET` or `ADDRESS/BUCKET/FOLDER`. A service must have just one server.
  Bucket(const Client& client, std::string_view location);
  /// `name` is `BUCKET` or `BUCKET/FOLDER`. Nothing is sent until the first operation.
  Bucket(Connection connection, std::string_view name);

  [[nodiscard]] Client client() const { return connection_.client(); }
  /// For reading what it holds, which is under `name() + "/"`.
  [[nodiscard]] const Connection& connection() const { return connection_; }
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Creates or replaces one file.
  void put(std::string_view name, ConstBytes data) const;
  Operation<void> async_put(std::string_view name, ConstBytes data) const;
  /// Starts one file, to be filled by `Upload::append`.
  [[nodiscard]] Upload create(std::string_view name, UploadOptions options = {}) const;
  Operation<Upload> async_create(std::string_view name, UploadOptions options = {}) const;
  /// Starts a folder, which will replace everything under `name/`.
  [[nodiscard]] Upload upload(std::string_view name, UploadOptions options = {}) const;
  Operation<Upload> async_upload(std::string_view name, UploadOptions options = {}) const;

  /// Gives a file or a folder a second name, in place of what had that. No bytes move, and it takes no more room.
  void copy(std::string_view from, std::string_view to) const;
  Operation<void> async_copy(std::string_view from, std::string_view to) const;
  /// Deletes a file, or with `recursive` a file or a folder, in one step. Returns how many files went, and fails with
  /// `not_found` if there is none. Readers that have them open keep them.
  std::uint64_t remove(std::string_view name, bool recursive = false) const;
  Operation<std::uint64_t> async_remove(std::string_view name, bool recursive = false) const;

 private:
  Connection connection_;
  std::string name_;
};

struct PushOptions {
  /// Called often. What it throws ends the push.
  std::function<void(std::uint64_t sent, std::uint64_t total)> progress{};
};

struct PushResult {
  std::string name{};      ///< What the server calls the file or the folder.
  std::uint64_t sent = 0;  ///< A count of files, as are the next two.
  std::uint64_t unchanged = 0;
  std::uint64_t deleted = 0;
  std::uint64_t bytes = 0;  ///< That were sent.
};

/// Makes `ADDRESS/BUCKET/NAME` equal to a file or a directory, in one step, sending only the files that differ.
///
/// It keeps its own name if the location is just a bucket, and a file does so if the location ends in a slash. Links to
/// files are followed, but not those to folders.
LONGARM_API PushResult push(const Client& client, const std::filesystem::path& path, std::string_view location,
                            const PushOptions& options = {});
/// The same on a helper thread, which also calls `progress`.
LONGARM_API Operation<PushResult> async_push(const Client& client, const std::filesystem::path& path,
                                             std::string_view location, const PushOptions& options = {});

}  // namespace longarm
