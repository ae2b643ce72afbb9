#include "replica/contents.hpp"

#include <algorithm>
#include <longarm/coroutine.hpp>
#include <longarm/service.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::replica {
namespace {

/// What one server has under the name.
struct Answer {
  enum class Kind { found, absent, unchanged, failed };

  Kind kind = Kind::failed;
  std::optional<Holding> holding{};  ///< Unset if it couldn't be reached.
  std::optional<Error> error{};      ///< If it is `absent` or `failed`.
};
using Kind = Answer::Kind;

/// Asks the server that the address leads to. If that settles nothing, it asks all of the service's servers at once.
class ContentsSearch {
 public:
  ContentsSearch(const Client& client, std::string_view location, const OpenOptions& options)
      : location_(Location::parse(location)),
        service_(client, location_.address),
        folder_only_(location_.region.ends_with('/')),
        name_(location_.region.substr(0, location_.region.size() - (folder_only_ ? 1 : 0))),
        after_(options.after),
        waits_(options.wait || options.after != 0),
        timeout_(options.timeout.value_or(client.options().timeout)) {}

  [[nodiscard]] const Client& client() const { return service_.client(); }

  Operation<Contents> run() {
    const Connection first = co_await client().async_connect(location_.address, {.timeout = timeout_});
    const bool is_service = !service_.name().empty();
    answers_.push_back(co_await ask(first, time_left()));
    const Answer& answer = answers_.front();
    if (answer.kind == Kind::found && (after_ == 0 || !is_service)) co_return contents_of(*answer.holding);
    if (answer.kind == Kind::failed && answer.error->origin() == Origin::caller) throw Error(*answer.error);

    for (bool has_first_answer = true;; has_first_answer = false) {
      if (is_service) co_await ask_all();
      if (servers_.empty() && !has_first_answer) answers_.front() = co_await ask(first, time_left());
      if (const Answer* found = any(Kind::found)) co_return contents_of(*found->holding);
      if (!is_service && any(Kind::failed) != nullptr) throw Error(*answers_.front().error);
      if (!waits_)
        fail(any(Kind::absent) != nullptr ? Errc::not_found : answers_.front().error->errc(), "{}", describe());
      co_await wait_for_news();
    }
  }

 private:
  /// For a server that only the registry vouches for, and for the registry.
  static constexpr Duration patience = 3s;

  [[nodiscard]] Duration time_left() const {
    return std::max<Duration>(std::chrono::ceil<Duration>(deadline_after(started_, timeout_) - Clock::now()), 1s);
  }

  [[nodiscard]] const Answer* any(Kind kind) const {
    const auto found = std::ranges::find(answers_, kind, &Answer::kind);
    return found == answers_.end() ? nullptr : &*found;
  }

  /// Looks for a region of the name, and then for a folder.
  Operation<Answer> ask(Connection server, Duration timeout) const {
    Answer answer{Kind::failed, Holding{server}};
    Holding& holding = *answer.holding;
    // A version may be revoked between the two opens of a folder. The next one will do.
    for (int tries = 0; tries < 4 && answer.kind == Kind::failed && (tries == 0 || answer.error->errc() == Errc::stale);
         ++tries) {
      answer.error.reset();
      holding.folder.reset();
      try {
        if (!folder_only_) {
          Result<RemoteRegion> region = co_await server.async_open(name_, {.timeout = timeout}).as_result();
          if (!region && region.error().errc() == Errc::not_found) {
            answer.error = region.error();
          } else {
            answer.kind = holding.first.emplace(region.value()).info().id == after_ ? Kind::unchanged : Kind::found;
            break;
          }
        }
        const std::string folder_name = name_ + "/";
        holding.folder = co_await server.async_open_folder(folder_name, {.timeout = timeout});
        if (holding.folder->id() != after_)
          holding.first = co_await holding.folder->async_open(holding.folder->regions().front().name, {timeout});
        answer.kind = holding.first ? Kind::found : Kind::unchanged;
      } catch (const Error& error) {
        // A region's name can be too long for a folder's.
        if (error.errc() == Errc::not_found || (error.errc() == Errc::invalid_argument && answer.error))
          answer.kind = Kind::absent;
        if (answer.kind != Kind::absent || !answer.error) answer.error = error;
      }
    }
    co_return answer;
  }

  Operation<Answer> connect_and_ask(const ServiceInfo& server) const {
    const Duration timeout = std::min(patience, time_left());
    Result<Connection> connection = co_await service_.async_connect(server, {timeout, false}).as_result();
    Answer answer;
    if (connection) {
      answer = co_await ask(connection.value(), timeout);
    } else {
      answer.error = connection.error();
    }
    co_return answer;
  }

  /// Stops at the answer that decides. With `after`, that is the first in the order of joining.
  Operation<void> ask_all() {
    Operation<std::vector<ServiceInfo>> listing = service_.async_servers(0ms);
    Operation<void> enough = client().async_sleep(patience);
    co_await when_any(listing, enough);
    if (!listing.done()) co_return;
    Result<std::vector<ServiceInfo>> listed = listing.result();
    if (listed) servers_ = listed.value();
    if (servers_.empty()) co_return;

    std::vector<Operation<Answer>> asked;
    asked.reserve(servers_.size());
    for (const ServiceInfo& server : servers_) asked.push_back(connect_and_ask(server));
    answers_.clear();
    while (answers_.size() < asked.size() && any(Kind::found) == nullptr && any(Kind::unchanged) == nullptr) {
      std::size_t next = answers_.size();
      if (after_ == 0) next = co_await when_any(asked);
      answers_.push_back(co_await asked[next]);
    }
    for (Operation<Answer>& unheard : asked) unheard.cancel(20ms);
  }

  /// Ends when a server that has answered publishes the name anew.
  Operation<void> wait_for_publish(Holding holding) const {
    const OpenOptions options{.wait = true, .timeout = Duration::max(), .after = after_};
    Operation<RemoteRegion> region;
    Operation<Folder> folder;
    if (!folder_only_) region = holding.connection.async_open(name_, options);
    if (!holding.first && (folder_only_ || name_.size() < max_name_size))
      folder = holding.connection.async_open_folder(name_ + "/", options);
    holding.first.reset();  // The server may want to free the old version.
    holding.folder.reset();
    co_await when_any(region, folder);
  }

  Operation<void> wait_for_news() {
    std::vector<Operation<void>> news;
    for (Answer& answer : answers_) {
      news.push_back(answer.kind == Kind::failed ? client().async_sleep(Service::usual_age)
                                                 : wait_for_publish(*answer.holding));
      answer.holding.reset();
    }
    Operation<std::vector<ServiceInfo>> change;
    if (!service_.name().empty()) change = service_.async_wait_for_change(servers_, {Duration::max()});
    while (true) {
      const Clock::duration waited = Clock::now() - started_;
      const auto left = std::chrono::ceil<Duration>(deadline_after(started_, timeout_) - Clock::now());
      if (left <= 0ms) fail(Errc::timed_out, "gave up after {}: {}", format_duration(timeout_), describe());
      if (waited >= 1s && after_ == 0 && !std::exchange(said_so_, true))
        log(LogLevel::info, "waiting for {}: {}", quote(location_.region), describe());
      Operation<void> pause = client().async_sleep(said_so_ || after_ != 0 ? left : std::min<Duration>(left, 1s));
      const std::size_t first = co_await when_any(news, change, pause);
      if (first <= news.size()) break;
    }
  }

  [[nodiscard]] Contents contents_of(const Holding& holding) const {
    if (!holding.folder) return {service_.name(), name_, holding.first->info().id, {holding.first->info()}, holding};
    std::vector<RegionInfo> regions = holding.folder->regions();
    for (RegionInfo& region : regions) region.name = join_names(name_, region.name);
    return {service_.name(), name_, holding.folder->id(), std::move(regions), holding};
  }

  [[nodiscard]] std::string describe() const {
    const std::string address = printable(location_.address);
    if (any(Kind::unchanged) != nullptr)
      return fmt::format("{} on {} still has ID {:016x}", quote(location_.region), address, after_);
    if (const Answer* absent = any(Kind::absent)) {
      return fmt::format("{} has no {} {}: {}", address, folder_only_ ? "folder" : "region or folder",
                         quote(location_.region), absent->error->what());
    }
    return answers_.front().error->what();
  }

  const Location location_;
  const Service service_;
  const bool folder_only_;
  const std::string name_;  // Without a final slash.
  const std::uint64_t after_;
  const bool waits_;
  const Duration timeout_;
  const TimePoint started_ = Clock::now();

  std::vector<ServiceInfo> servers_;
  std::vector<Answer> answers_;  // Never empty once the first server has been asked.
  bool said_so_ = false;
};

}  // namespace

Operation<Contents> find_contents(Client client, std::string_view location, OpenOptions options) {
  ContentsSearch search(client, location, options);
  co_return co_await search.run();
}

const RegionInfo* find_region(const std::vector<RegionInfo>& regions, std::string_view name) {
  const auto found = std::partition_point(regions.begin(), regions.end(),
                                          [&](const RegionInfo& region) { return region.name < name; });
  return found != regions.end() && found->name == name ? &*found : nullptr;
}

bool same_contents(const RegionInfo& found, const RegionInfo& wanted) {
  if (found.size != wanted.size) return false;
  return wanted.digest.empty() ? wanted.id == 0 || found.id == wanted.id : found.digest == wanted.digest;
}

}  // namespace longarm::replica
