// Folders: the server is asked to hold a version, and then for its listing.

#include <longarm/connection.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "client/engine.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"
#include "client/task/pause_task.hpp"
#include "wire/reports.hpp"

namespace longarm {
namespace detail {
namespace {

/// A version that the server holds, before it is listed. There is none if the server has no folders.
struct HeldVersion {
  std::optional<Handle<OpenFolder>> folder;
  std::uint64_t listing_size = 0;
};

class HoldFolder final : public NameRequest {
 public:
  HoldFolder(Peer& its_peer, std::string_view name, const OpenOptions& options)
      : NameRequest(its_peer, wire::MessageType::open_folder, name, options) {}

 private:
  bool prepare(link::Channel& /*channel*/, DeviceQueues& /*queues*/) override {
    return server_has(wire::feature::folders);
  }

  void encode(wire::Writer& out) const override { by_name().encode(out); }

  void on_reply(wire::Reader& in) override {
    const wire::FolderReply reply = wire::FolderReply::decode(in);
    folder_ = scheduler().make_part<OpenFolder>(peer->shared_from_this(), name(), reply.folder_id);
    folder_->held = true;
    listing_size_ = reply.listing_size;
    end();
  }

  void forget() override { folder_.reset(); }

  void move_value(void* slot) override {
    HeldVersion version{.folder{}, .listing_size = listing_size_};
    if (folder_) version.folder.emplace(scheduler().engine(), std::move(folder_));
    put_value(slot, std::move(version));
  }

  std::shared_ptr<OpenFolder> folder_;
  std::uint64_t listing_size_ = 0;
};

/// What is left of one `open_folder`.
struct FolderSearch {
  [[nodiscard]] Duration time_left() const { return std::chrono::ceil<Duration>(deadline - Clock::now()); }

  Handle<Peer> peer;
  std::string name;
  OpenOptions options;
  TimePoint deadline;
  Backoff backoff{};
};

Operation<Folder> list_version(const FolderSearch& search, Handle<OpenFolder> folder, std::uint64_t listing_size) {
  std::array<std::byte, sizeof folder->id> args{};
  wire::Writer(args).put(folder->id);
  auto listing = launch<std::vector<RegionInfo>>(folder.engine(), [&]() -> Task& {
    return folder->peer->start_request<ListingTask>(wire::folder_method, args, listing_size, search.time_left());
  });
  return listing.then([held = std::move(folder)](std::vector<RegionInfo> regions) {
    if (regions.empty() || wire::folder_id(regions) != held->id ||
        !std::ranges::is_sorted(regions, {}, &RegionInfo::name)) {
      fail(Errc::protocol, "the server's listing of folder {} isn't that of the version that it opened",
           quote(held->name));
    }
    held->regions = std::move(regions);
    return Internal::make<Folder>(held);
  });
}

/// For a server of the first release, which holds nothing: a region that has gone since is `stale`.
Operation<Folder> pick_from_listing(FolderSearch search) {
  Engine& engine = search.peer.engine();
  auto listing = Internal::make<Connection>(search.peer).async_list({search.time_left()});
  return listing.then([&engine, left = std::move(search)](std::vector<RegionInfo> regions) mutable {
    const std::string prefix = left.name.empty() ? "" : left.name + "/";
    std::erase_if(regions, [&](const RegionInfo& region) { return !region.name.starts_with(prefix); });
    for (RegionInfo& region : regions) region.name.erase(0, prefix.size());
    std::ranges::sort(regions, {}, &RegionInfo::name);
    Scheduler& scheduler = engine.scheduler();

    if (const std::uint64_t id = wire::folder_id(regions); !regions.empty() && id != left.options.after) {
      const Scheduler::Entry entry(scheduler);
      auto folder = scheduler.make_part<OpenFolder>(left.peer.part(), left.name, id);
      folder->regions = std::move(regions);
      auto value =
          std::make_unique<ValueOf<Folder>>(Internal::make<Folder>(Handle<OpenFolder>(engine, std::move(folder))));
      return Internal::make<Operation<Folder>>(Pending(engine, std::move(value)));
    }
    if (!left.options.wait && left.options.after == 0)
      fail(Errc::not_found, "there is no folder {} at {}", quote(left.name), left.peer->name());

    const TimePoint again = std::min(left.backoff.next(), left.deadline);
    return launch<void>(engine, [&]() -> Task& { return scheduler.make<PauseTask>(scheduler, again); })
        .then([rest = std::move(left)] {
          if (Clock::now() < rest.deadline) return pick_from_listing(rest);
          fail(Errc::timed_out, "timed out after {} waiting for folder {} at {}",
               format_duration(*rest.options.timeout), quote(rest.name), rest.peer->name());
        });
  });
}

}  // namespace

OpenFolder::OpenFolder(std::shared_ptr<Peer> its_peer, std::string its_name, std::uint64_t its_id)
    : peer(std::move(its_peer)), name(std::move(its_name)), id(its_id) {
  peer->folders().push_back(*this);
}

OpenFolder::~OpenFolder() {
  close();
  unlink();
}

void OpenFolder::close() {
  closed = true;
  if (!std::exchange(held, false)) return;
  peer->requests().close_region(id);
  peer->schedule();
}

}  // namespace detail

Folder Connection::open_folder(std::string_view name, OpenOptions options) const {
  return async_open_folder(name, options).wait();
}

Operation<Folder> Connection::async_open_folder(std::string_view name, OpenOptions options) const {
  if (name.ends_with('/')) name.remove_suffix(1);
  options.timeout = options.timeout.value_or(handle_.engine().options().timeout);
  auto holding = detail::launch<detail::HeldVersion>(handle_.engine(), [&]() -> detail::Task& {
    if (!name.empty()) check_name("folder", name);
    return handle_->start_request<detail::HoldFolder>(name, options);
  });
  detail::FolderSearch search{handle_, std::string(name), options, deadline_after(Clock::now(), *options.timeout)};
  return holding.then([left = std::move(search)](detail::HeldVersion version) {
    return version.folder ? list_version(left, std::move(*version.folder), version.listing_size)
                          : pick_from_listing(left);
  });
}

const std::string& Folder::name() const { return handle_->name; }

std::uint64_t Folder::id() const { return handle_->id; }

const std::vector<RegionInfo>& Folder::regions() const { return handle_->regions; }

RemoteRegion Folder::open(std::string_view name, WaitOptions options) const { return async_open(name, options).wait(); }

Operation<RemoteRegion> Folder::async_open(std::string_view name, WaitOptions options) const {
  return detail::launch<RemoteRegion>(handle_.engine(), [&]() -> detail::Task& {
    const detail::OpenFolder& folder = *handle_.part();
    if (folder.closed) throw detail::closed_error("folder");
    const auto found = std::ranges::lower_bound(folder.regions, name, {}, &RegionInfo::name);
    if (found == folder.regions.end() || found->name != name) {
      fail(Errc::not_found, "there is no region {} in folder {}; it has {}", quote(name), quote(folder.name),
           name_some(folder.regions, &RegionInfo::name));
    }
    const std::string full_name = folder.name.empty() ? found->name : folder.name + "/" + found->name;
    check_name("region", full_name);
    return folder.peer->start_request<detail::OpenTask>(full_name, OpenOptions{.timeout = options.timeout}, found->id);
  });
}

void Folder::close() const {
  detail::Scheduler& scheduler = handle_.engine().scheduler();
  if (scheduler.inherited()) return;
  const detail::Scheduler::Entry entry(scheduler);
  handle_->close();
}

}  // namespace longarm
