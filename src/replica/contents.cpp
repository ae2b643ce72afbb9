#include "replica/contents.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "replica/service_watch.hpp"

namespace longarm::detail {
namespace {

class ContentsSearch {
 public:
  ContentsSearch(const Client& client, std::string_view location, const OpenOptions& options)
      : client_(client),
        location_(Location::parse(location)),
        wait_(options.wait),
        timeout_(options.timeout.value_or(Internal::options(client).timeout)),
        deadline_(deadline_after(Clock::now(), timeout_)),
        service_(client, location_.address.starts_with('@') ? location_.address.substr(1) : ""),
        folder_(location_.region.ends_with('/') ? location_.region : location_.region + "/") {}

  Contents run() {
    constexpr Duration pause{100};
    const Connection first = client_.connect(location_.address, {.timeout = timeout_});
    const TimePoint started = Clock::now();
    for (bool said_so = false;;) {
      if (auto found = look_on(first, std::max(time_left(), pause * 10))) return std::move(*found);
      if (auto found = look_on_other_replicas(first.info().server_id)) return std::move(*found);
      if (!wait_) fail(Errc::not_found, "{}", describe_absence());
      if (time_left() <= Duration()) {
        fail(Errc::timed_out, "gave up after {}: {}", format_duration(timeout_), describe_absence());
      }
      if (Clock::now() - started >= 1s && !std::exchange(said_so, true)) {
        log(LogLevel::info, "waiting for {}: {}", quote(location_.region), describe_absence());
      }
      client_.wait(std::min(pause, time_left()));
    }
  }

 private:
  [[nodiscard]] Duration time_left() const { return std::chrono::ceil<Duration>(deadline_ - Clock::now()); }

  std::optional<Contents> look_on(const Connection& server, Duration timeout) {
    if (folder_ != location_.region) {
      auto opened = server.async_open(location_.region, {.timeout = timeout}).result();
      if (opened || opened.error().errc() != Errc::not_found) {
        const RemoteRegion region = opened.value();
        return Contents{service_.name(), location_.region, server, {region.info()}, region};
      }
    }
    std::vector<RegionInfo> regions = server.list({.timeout = timeout});
    last_seen_ = name_some(regions, &RegionInfo::name);
    std::erase_if(regions, [&](const RegionInfo& region) { return !region.name.starts_with(folder_); });
    if (regions.empty()) return std::nullopt;
    const RemoteRegion first = server.open(regions.front().name, {.timeout = timeout});
    regions.front() = first.info();
    return Contents{service_.name(), folder_.substr(0, folder_.size() - 1), server, std::move(regions), first};
  }

  std::optional<Contents> look_on_other_replicas(std::uint64_t asked) {
    constexpr Duration patience = 2s;
    if (service_.name().empty()) return std::nullopt;
    service_.look_up_now();
    std::vector<Operation<Connection>> others;
    for (const ServiceInfo& server : service_.servers()) {
      if (server.server_id != asked) others.push_back(client_.async_connect(server, {.timeout = patience}));
    }
    for (std::size_t left = others.size(); left > 0; --left) {
      try {
        if (auto found = look_on(others[wait_any(others)].wait(), patience)) return found;
      } catch (const Error&) {
        // An entry is only a hint, and another server has answered.
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string describe_absence() const {
    return fmt::format("{} has no {} {}; it has {}", printable(location_.address),
                       folder_ == location_.region ? "folder" : "region or folder", quote(location_.region),
                       last_seen_);
  }

  const Client& client_;
  Location location_;
  bool wait_;
  Duration timeout_;
  TimePoint deadline_;
  ServiceWatch service_;
  std::string folder_;  // With its final slash.
  std::string last_seen_;
};

}  // namespace

Contents find_contents(const Client& client, std::string_view location, const OpenOptions& options) {
  return ContentsSearch(client, location, options).run();
}

}  // namespace longarm::detail
