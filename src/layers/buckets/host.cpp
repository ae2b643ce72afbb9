// A bucket's handler, and the table of its open uploads.

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/ticker.hpp"
#include "base/units.hpp"
#include "buckets/receiver.hpp"
#include "files/claimed_directory.hpp"

namespace longarm {
namespace buckets {
namespace {

class Host {
 public:
  Host(Server& server, std::shared_ptr<Ledger> ledger, std::unique_ptr<Storage> storage)
      : bucket_(server, std::move(ledger), std::move(storage)) {}

  void answer(Call call) {
    wire::Reader in(call.args());
    std::string result;
    try {
      const auto request = in.get<Request>();
      if (request == Request::begin) {
        begin(call, in);
      } else if (request == Request::abort) {
        forget(call.connection(), in.get<std::uint64_t>());
      } else if (request == Request::copy) {
        copy(call, in);
      } else if (request == Request::remove) {
        wire::append(result, remove(call, in));
      } else if (request <= Request::commit) {
        return pass_on(call, in);
      } else {
        fail(Errc::invalid_argument, "a bucket has no such request");
      }
    } catch (...) {
      return call.refuse(current_error("the bucket"));
    }
    call.reply(result);
  }

 private:
  using Uploads = std::map<std::uint64_t, std::shared_ptr<Receiver>>;
  using Caller = std::weak_ptr<const void>;

  void begin(const Call& call, wire::Reader& in) {
    std::uint64_t id = 0;
    bool is_folder = false;
    std::uint64_t room = 0;
    in.get_into(id, is_folder, room);
    std::string name(in.get_sized().text());
    bucket_.check_right(call, name, is_folder, Access::read_write);
    const auto receiver = std::make_shared<Receiver>(bucket_, std::move(name), is_folder, room);
    const std::lock_guard lock(mutex_);
    if (call.cancelled()) return;  // Its abort may have come first.
    if (open_ == 0) sweeper_.wake();
    const auto own = uploads_.find(call.connection());
    if (open_ == max_uploads || (own != uploads_.end() && own->second.size() == max_uploads_per_connection)) {
      fail(Errc::too_large, "a bucket takes {} open uploads, and {} from one connection; commit or abort some",
           max_uploads, max_uploads_per_connection);
    }
    if (!uploads_[call.connection()].emplace(id, receiver).second) fail(Errc::invalid_argument, "that upload is open");
    count_open(open_ + 1);
  }

  /// Moves from `call` unless it throws.
  void pass_on(Call& call, wire::Reader& in) {
    std::uint64_t id = 0;
    std::uint64_t number = 0;
    in.get_into(id, number);
    const Caller caller = call.connection();
    std::unique_lock lock(mutex_);
    const auto own = uploads_.find(caller);
    if (own == uploads_.end() || !own->second.contains(id)) {
      fail(Errc::stale, "the server no longer has this upload, as after a lost connection; start it again");
    }
    const std::shared_ptr<Receiver> receiver = own->second.at(id);
    lock.unlock();
    receiver->take(number, std::move(call), [&] { forget(caller, id); });
  }

  void forget(const Caller& caller, std::uint64_t id) {
    Uploads::node_type dropped;
    const std::lock_guard lock(mutex_);
    const auto own = uploads_.find(caller);
    if (own == uploads_.end()) return;
    dropped = own->second.extract(id);
    if (dropped) count_open(open_ - 1);
    if (own->second.empty()) uploads_.erase(own);
  }

  Duration sweep() {
    std::vector<Uploads> dropped;
    const std::lock_guard lock(mutex_);
    for (auto own = uploads_.begin(); own != uploads_.end();) {
      if (!own->first.expired()) {
        ++own;
        continue;
      }
      count_open(open_ - own->second.size());
      dropped.push_back(std::move(own->second));
      own = uploads_.erase(own);
    }
    return open_ == 0 ? Duration::max() : 100ms;
  }

  void count_open(std::size_t count) {
    open_ = count;
    bucket_.ledger->update([&](BucketStatus& status) { status.uploads = count; });
  }

  // A token learns whether a name exists only once it has been found to have the right.
  Files existing_tree(const Call& call, const std::string& name, Access access) const {
    Files tree = bucket_.index.tree_at(name);
    bucket_.check_right(call, name, !tree.contains(""), access);
    if (tree.empty()) fail(Errc::not_found, "there is no file or folder {}", quote(join_names(bucket_.name, name)));
    return tree;
  }

  void copy(const Call& call, wire::Reader& in) {
    const Files tree = existing_tree(call, std::string(in.get_sized().text()), Access::read);
    const std::string to(in.get_sized().text());
    const bool is_folder = !tree.contains("");
    bucket_.check_right(call, to, is_folder, Access::read_write);
    for (const auto& [inner, file] : tree) {
      if (is_folder) check_path(fmt::format("{}/{}/{}", bucket_.name, to, inner));
    }
    bucket_.index.replace(to, is_folder, tree);
  }

  std::uint64_t remove(const Call& call, wire::Reader& in) {
    const bool recursive = in.get<bool>();
    const std::string name(in.get_sized().text());
    const bool is_folder = !existing_tree(call, name, Access::read_write).contains("");
    if (is_folder && !recursive) {
      fail(Errc::invalid_argument, "{} is a folder; to remove all that it has, make the removal recursive (rm -r)",
           quote(join_names(bucket_.name, name)));
    }
    return bucket_.index.replace(name, is_folder, {});
  }

  HostedBucket bucket_;
  std::mutex mutex_;
  std::map<Caller, Uploads, std::owner_less<>> uploads_;
  std::size_t open_ = 0;
  Ticker sweeper_{"longarm-bucket", Duration::max(), [this] { return sweep(); }};
};

void check_is_free(const Server& server, std::string_view name) {
  const ServerStatus status = server.status();
  const auto is_inside = [&](const RegionInfo& region) { return region.name.starts_with(join_names(name, "")); };
  if (std::ranges::count(status.buckets, name, &BucketStatus::name) > 0 ||
      std::ranges::any_of(status.regions, is_inside)) {
    fail(Errc::invalid_argument, "the server has a bucket or a folder {} already; choose another name", quote(name));
  }
}

}  // namespace
}  // namespace buckets

BucketHost::BucketHost(Server& server, std::string_view name, std::uint64_t capacity,
                       const BucketHostOptions& options) try {
  buckets::check_bucket(name, capacity);
  buckets::check_is_free(server, name);
  ledger_ = std::make_shared<buckets::Ledger>(
      BucketStatus{.name = std::string(name), .capacity = capacity, .on_disk = !options.dir.empty()});
  const auto host = std::make_shared<buckets::Host>(
      server, ledger_, options.dir.empty() ? buckets::in_memory() : buckets::in_directory(name, options.dir));
  if (const std::uint64_t used = status().used; used > capacity) {
    log(LogLevel::warning, "bucket {} holds {}, which is more than its capacity, so it takes nothing new", quote(name),
        format_size(used));
  }
  server.extend_status([ledger = ledger_](ServerStatus& status) { status.buckets.push_back(ledger->status()); });
  server.handle(buckets::method_of(name), [host](Call call) { host->answer(std::move(call)); },
                {.blocking = true, .region = join_names(name, "")});
} catch (const std::filesystem::filesystem_error& error) {
  throw files::as_error(error, options.dir);
}

BucketStatus BucketHost::status() const { return ledger_->status(); }

}  // namespace longarm
