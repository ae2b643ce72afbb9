// StoreHost: a shard, with its handlers and its threads.

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/text.hpp"
#include "store/disk_tier.hpp"
#include "store/follower.hpp"

namespace longarm {
namespace store {

class Host : public std::enable_shared_from_this<Host> {
 public:
  explicit Host(std::shared_ptr<Shard> shard) : shard_(std::move(shard)) {
    if (shard_->disk) disk_.emplace(shard_);
    timer_.emplace("longarm-ttl", 0ms, [this] {
      return std::min(shard_->expire(), disk_ ? disk_->give_up_late_loads() : Duration::max());
    });
    const std::lock_guard lock(shard_->mutex);
    shard_->on_earlier_expiry = [this] { timer_->wake(); };
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    const std::lock_guard lock(shard_->mutex);
    shard_->on_earlier_expiry = nullptr;
  }

  void serve(Server& server) {
    const Names& names = shard_->names;
    // Only a put asks for its input, so no other is read.
    const auto handle = [&](const std::string& method, Access access, auto* part, auto handler) {
      server.handle(method,
                    [self = shared_from_this(), part, handler](Call call) { (part->*handler)(std::move(call)); },
                    {.places_input = true, .region = names.region, .access = access});
    };
    handle(names.put, Access::read_write, shard_.get(), &Shard::start_put);
    handle(names.erase, Access::read_write, shard_.get(), &Shard::erase);
    handle(names.ticket, Access::read_write, shard_.get(), &Shard::give_ticket);
    handle(names.get, Access::read, shard_.get(), &Shard::get);
    handle(names.hits, Access::read, shard_.get(), &Shard::count_hits);
    if (disk_) handle(names.load, Access::read, &*disk_, &DiskTier::load);
    if (disk_) handle(names.find, Access::read, &*disk_, &DiskTier::find);
    server.publish(names.region, shard_->region);
    if (shard_->entry) follower_.emplace(server, shard_);
    server.before_stop([self = shared_from_this()] { self->leave(); });
  }

  [[nodiscard]] StoreStatus status() const {
    if (forked_since(born_)) fail(Errc::invalid_argument, "a store's host can't be used in a forked child");
    return shard_->status();
  }

 private:
  void leave() {
    const TimePoint limit = Clock::now() + 20s;  // Kubernetes waits 30 s by default.
    std::unique_lock lock(shard_->mutex);
    shard_->is_leaving = true;
    lock.unlock();
    if (follower_) follower_->leave(limit);
    if (disk_) disk_->close(limit);
  }

  const unsigned born_ = fork_generation();
  const std::shared_ptr<Shard> shard_;
  std::optional<DiskTier> disk_;
  std::optional<Follower> follower_;
  std::optional<Ticker> timer_;
};

}  // namespace store

StoreHost::StoreHost(Server& server, std::string_view name, std::uint64_t capacity,
                     const StoreHostOptions& options) try {
  const std::vector<RegionInfo> regions = server.status().regions;
  if (std::ranges::count(regions, store::Names(name).region, &RegionInfo::name) > 0) {
    fail(Errc::invalid_argument, "the server has a store {} already", quote(name));
  }
  const store::Layout layout = store::Layout::plan(capacity, options);
  host_ = make_process_owned<store::Host>(std::make_shared<store::Shard>(server, name, layout, options.dir));
  host_->serve(server);
} catch (const std::filesystem::filesystem_error& error) {
  throw files::as_error(error, options.dir);
}

StoreStatus StoreHost::status() const {
  if (!host_) fail(Errc::invalid_argument, "this store's host has been moved from");
  return host_->status();
}

}  // namespace longarm
