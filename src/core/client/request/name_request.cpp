#include "client/request/name_request.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {

NameRequest::NameRequest(Peer& its_peer, wire::MessageType its_type, std::string_view name, const OpenOptions& options)
    : RequestTask(its_peer, Kind::request, options.timeout, its_type),
      name_(name),
      after_(options.after),
      waits_(options.wait || options.after != 0),
      pause_(scheduler().loop(), [this] { ask_again(); }),
      notice_(scheduler().loop(), [this] {
        if (!last_seen_.empty()) log(LogLevel::info, "{} at {}: {}", activity(), peer->name(), last_seen_);
      }) {
  // Waiting for a next version is routine, and worth no line.
  if (waits_ && after_ == 0) notice_.set(Clock::now() + 1s);
}

std::string NameRequest::activity() const {
  return fmt::format("{} {} {}", waits_ ? "waiting for" : "opening",
                     type == wire::MessageType::open ? "region" : "folder", quote(name_));
}

wire::OpenRequest NameRequest::by_name() const {
  return {.name = name_, .host = local::host_identity(), .after = after_, .watch = waits_};
}

void NameRequest::on_refusal(const Error& refusal) {
  if (giving_up) return end();
  if (!waits_ || refusal.errc() != Errc::not_found) return fail(refusal);
  keep_waiting(refusal.what(), refusal.needed() == 1);
}

void NameRequest::keep_waiting(std::string seen, bool watched) {
  last_seen_ = std::move(seen);
  if (!watched) return start_over();
  peer->requests().park(*this);
  watched_hash_ = wire::name_hash(type == wire::MessageType::open ? name_ : name_ + "/");
  peer->requests().watches().add(*watched_hash_, *this);
}

void NameRequest::on_watch_ended(bool changed) {
  watched_hash_.reset();
  changed ? ask_again() : start_over();
}

void NameRequest::ask_again() {
  peer->requests().add(*this);
  peer->schedule();
}

void NameRequest::start_over() {
  stop_watching();
  forget();
  peer->requests().park(*this);
  pause_.set(backoff_.next());
}

void NameRequest::stop_watching() {
  if (watched_hash_) peer->requests().watches().remove(*std::exchange(watched_hash_, std::nullopt), *this);
}

void NameRequest::on_lost(const Error& why) {
  if (giving_up || kind == Kind::bound) return fail(giving_up ? *error : why);
  // Asking twice does no harm, and the connection may have ended unnoticed just before, as after a revoke.
  if (!waits_) kind = Kind::bound;
  sent = false;
  start_over();
}

void NameRequest::on_end() {
  pause_.cancel();
  notice_.cancel();
  stop_watching();
  if (error) forget();
}

}  // namespace longarm::detail
