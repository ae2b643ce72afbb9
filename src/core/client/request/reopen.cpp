#include "client/request/reopen.hpp"

#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {
namespace {

class ReopenRegion final : public RequestTask {
 public:
  ReopenRegion(Peer& its_peer, std::shared_ptr<OpenRegion> region)
      : RequestTask(its_peer, Kind::request, Duration::max(), wire::MessageType::open), region_(std::move(region)) {}

 private:
  void encode(wire::Writer& out) const override { region_->keys_request().encode(out); }

  void on_reply(wire::Reader& in) override {
    const wire::OpenReply reply = wire::OpenReply::decode(in);
    const bool has_all_keys = region_->take_keys(reply);
    if (region_->info.access == Access::read_write && !reply.writable) return on_refusal(region_->stale_error());
    if (!region_->local && !reply.gpu_obstacle.value_or("").empty()) {
      return on_refusal(make_error(Errc::connection_lost, "region {} must be opened again, since {}",
                                   quote(region_->info.name), printable(*reply.gpu_obstacle)));
    }
    if (!giving_up && !has_all_keys && !region_->local) return peer->requests().add(*this);
    region_->ready = !giving_up;
    end();
  }

  void on_refusal(const Error& refusal) override {
    if (!region_->failure) region_->failure = refusal.errc() == Errc::stale ? region_->stale_error() : refusal;
    end();
  }

  [[nodiscard]] bool uses(const OpenRegion& region) const override { return region_.get() == &region; }
  [[nodiscard]] std::string activity() const override { return "opening region " + quote(region_->info.name); }

  std::shared_ptr<OpenRegion> region_;
};

/// If the version has gone, those who open its regions find that out.
class ReopenFolder final : public RequestTask {
 public:
  ReopenFolder(Peer& its_peer, std::shared_ptr<OpenFolder> folder)
      : RequestTask(its_peer, Kind::request, Duration::max(), wire::MessageType::open_folder),
        folder_(std::move(folder)) {}

 private:
  void encode(wire::Writer& out) const override {
    wire::OpenRequest{.region_id = folder_->id, .name = folder_->name}.encode(out);
  }

  void on_reply(wire::Reader& /*in*/) override {
    folder_->held = true;
    if (folder_->closed) folder_->close();
    end();
  }

  [[nodiscard]] std::string activity() const override { return "opening folder " + quote(folder_->name); }

  std::shared_ptr<OpenFolder> folder_;
};

template <class Reopen, class Part>
void start_reopening(Part& part) {
  // Its last handle may have gone on another thread, which waits for the lock to destroy it.
  std::shared_ptr<Part> alive = part.weak_from_this().lock();
  if (!alive) return;
  Peer& peer = *part.peer;
  auto& task = peer.scheduler().make<Reopen>(peer, std::move(alive));
  peer.requests().add(task);
  peer.scheduler().set_callback(task, {}, true);
}

}  // namespace

void reopen(OpenRegion& region) {
  if (region.failure) return;
  region.segments.clear();
  start_reopening<ReopenRegion>(region);
}

void reopen(OpenFolder& folder) {
  if (!folder.closed) start_reopening<ReopenFolder>(folder);
}

}  // namespace longarm::detail
