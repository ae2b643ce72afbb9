#pragma once

#include <filesystem>
#include <functional>
#include <longarm/call.hpp>
#include <longarm/options.hpp>
#include <longarm/region.hpp>
#include <longarm/status.hpp>
#include <map>

namespace longarm {

namespace detail {
class ServerCore;
}
namespace registry {
class Announcement;
}

/// How long a server can count on being in its registry.
struct RegistryLease {
  /// Grows each time that the entry is written anew, after it may have run out. 0 until the server starts.
  std::uint64_t term = 0;
  /// The entry has been listed since the term began, and will be for this long yet. 0 if that isn't certain.
  Duration left{};
  bool ended = false;  ///< The server has stopped.
};

/// A named server's entry in its registry. Thread-safe; it may outlive the server.
class LONGARM_API RegistryEntry {
 public:
  /// Shows in `ServiceInfo::labels` from the start, or as soon as the registry can be told. Keys and values are UTF-8
  /// text, of 8 KiB in all.
  void set_label(std::string_view key, std::string_view value) const;
  /// Returns when the registry has the labels set so far, or an attempt to tell it has failed. It returns at once if
  /// the server isn't running.
  void flush() const;
  [[nodiscard]] RegistryLease lease() const;
  /// What `Server::client_options` gives, once the server has started.
  [[nodiscard]] ClientOptions client_options() const;

 private:
  friend class Server;
  explicit RegistryEntry(std::shared_ptr<registry::Announcement> announcement)
      : announcement_(std::move(announcement)) {}

  std::shared_ptr<registry::Announcement> announcement_;
};

/// A server's names, for its handlers to keep: unlike a `Server&`, it stays right when the server is moved.
/// Thread-safe. Once the server has been destroyed, its methods throw `closed`.
class LONGARM_API ServerNames {
 public:
  // As those of `Server`.
  void publish(std::string_view name, const Region& region) const;
  void publish_folder(std::string_view name, const std::map<std::string, Region>& regions) const;
  void unpublish(std::string_view name) const;
  /// What the token of a `Call` may do with a name, or with a final slash, with every name in that folder.
  [[nodiscard]] std::optional<Access> access_of(std::string_view token, std::string_view name) const;

 private:
  friend class Server;
  explicit ServerNames(std::weak_ptr<detail::ServerCore> core) : core_(std::move(core)) {}

  std::weak_ptr<detail::ServerCore> core_;
};

struct DirectoryOptions {
  Access access = Access::read;
  /// Serves the files from the page cache, as `Region::map` does, instead of loading copies.
  bool map = false;
};

/// Serves regions and answers calls, on threads of its own. Every method is thread-safe.
/// In a forked child they throw `invalid_argument`.
class LONGARM_API Server {
 public:
  /// Runs on a server thread, beside others if there are several, and must not block unless it is `blocking`.
  using Handler = std::function<void(Call)>;

  explicit Server(ServerOptions options = {});
  Server(Server&&) noexcept = default;
  Server& operator=(Server&& other) noexcept;
  /// Stops the server. A handler may destroy its own server, whose last thread then ends once the handler returns.
  ~Server();

  /// Names a region, or moves the name to it atomically. Those who have the old one open keep it.
  /// A name is 1 to 255 bytes of UTF-8.
  void publish(std::string_view name, const Region& region);
  /// Replaces everything under `name/` in one step. The keys are names within the folder; with none, it goes.
  void publish_folder(std::string_view name, const std::map<std::string, Region>& regions);
  /// As `publish_folder`, but the folder's other regions stay.
  void update_folder(std::string_view name, const std::map<std::string, Region>& regions);
  /// Publishes each file under `path` as `name/<its relative path>`, in one step, as `longarm serve` does. Read-only
  /// files get digests. Files that change meanwhile are loaded again. Links to files are followed, but not those to
  /// folders.
  void publish_directory(std::string_view name, const std::filesystem::path& path,
                         const DirectoryOptions& options = {});
  /// Takes a name away. Those who have the region open keep it. Throws `not_found`.
  void unpublish(std::string_view name);
  /// Cuts clients off from every region that has or had this name, and returns when none can touch the memory.
  /// A region remembers its last 256 former names, and any by which a client has it open.
  /// It blocks, so only a blocking handler may call it. Returns false if no such region was left to cut off.
  bool revoke(std::string_view name);
  /// The same for one region, whatever its names. Published again, it has a new ID, so its memory can be reused.
  bool revoke(const Region& region);
  [[nodiscard]] ServerNames names() const;

  /// Sets or replaces a method's handler. `echo` is built in, and names that start with `longarm.` are reserved.
  void handle(std::string_view method, Handler handler, HandlerOptions options = {});
  /// Pinned memory, page-aligned and zeroed, for answers that copy nothing.
  [[nodiscard]] Buffer allocate(std::size_t size);
  /// Pins the program's own host memory, for such answers and for `Call::receive`. `owner` is as in `Context::pin`.
  [[nodiscard]] Buffer pin(Bytes memory, std::shared_ptr<const void> owner = {});
  template <detail::TemporaryData Range>
  Buffer pin(Range&& gone_at_once, std::shared_ptr<const void> owner = {}) = delete;

  /// Replaces `token` and `tokens` of the options, or throws and changes nothing. It returns when the clients that have
  /// lost a secret, or a right that they were using, are cut off and their keys are dead. It blocks, as `revoke` does.
  void set_tokens(std::string_view token, const NamedTokens& tokens = {});

  /// Returns once clients can connect. Throws what the host or the devices can't give, and then holds nothing.
  void start();
  /// Has a running server's `stop`, or its destructor, call `step` first, while clients are still served. It doesn't
  /// throw.
  void before_stop(std::function<void()> step);
  /// Drops every client, and returns when none can touch any region. It waits for the handlers that are running,
  /// whose calls are then `cancelled`, and for owners to be released. A stopped server doesn't start again.
  void stop();

  /// Where the server listens, as `host:port`, with port 0 resolved. Empty unless it is running.
  [[nodiscard]] std::vector<std::string> addresses() const;
  /// As given, with the token, the transport and the default address filled in. `set_tokens` doesn't change it.
  [[nodiscard]] const ServerOptions& options() const;
  /// For a client that is to reach this server's peers: its present token, and its registry, transport, network and
  /// `encrypt`. A server that is its own registry knows that location only while it is running.
  [[nodiscard]] ClientOptions client_options() const;
  /// Throws `invalid_argument` unless the server has a name.
  [[nodiscard]] RegistryEntry registry_entry() const;
  /// Random, and new for each `Server`.
  [[nodiscard]] std::uint64_t id() const;
  [[nodiscard]] ServerStatus status() const;
  /// Has `add` fill in more of each status, for clients too. It is quick, and doesn't use the server.
  void extend_status(std::function<void(ServerStatus&)> add);

 private:
  std::shared_ptr<detail::ServerCore> core_;
};

}  // namespace longarm
