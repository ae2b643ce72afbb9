// Folders: the server is asked to hold a version, and then for its listing.

#include <longarm/connection.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "client/engine.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"
#include "wire/reports.hpp"

namespace longarm {
namespace detail {
namespace {

/// A version that the server holds, before it is listed.
struct HeldVersion {
  Handle<OpenFolder> folder;
  std::uint64_t listing_size = 0;
};

class HoldFolder final : public NameRequest {
 public:
  HoldFolder(Peer& its_peer, std::string_view name, const OpenOptions& options)
      : NameRequest(its_peer, wire::MessageType::open_folder, name, options) {}

 private:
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
    put_value(slot, HeldVersion{{scheduler().engine(), std::move(folder_)}, listing_size_});
  }

  std::shared_ptr<OpenFolder> folder_;
  std::uint64_t listing_size_ = 0;
};

Operation<Folder> list_version(Handle<OpenFolder> folder, std::uint64_t listing_size, TimePoint deadline) {
  std::array<std::byte, sizeof folder->id> args{};
  wire::Writer(args).put(folder->id);
  auto listing = launch<std::vector<RegionInfo>>(folder.engine(), [&]() -> Task& {
    return folder->peer->start_request<ListingTask>(wire::folder_method, args, listing_size,
                                                    std::chrono::ceil<Duration>(deadline - Clock::now()));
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
  return holding.then([deadline = deadline_after(Clock::now(), *options.timeout)](detail::HeldVersion version) {
    return detail::list_version(std::move(version.folder), version.listing_size, deadline);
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
    const std::string full_name = join_names(folder.name, found->name);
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
