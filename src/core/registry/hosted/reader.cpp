#include "registry/hosted/reader.hpp"

#include <longarm/coroutine.hpp>

#include "base/at_exit.hpp"
#include "base/condition.hpp"
#include "registry/hosted/mirror.hpp"
#include "wire/messages.hpp"

namespace longarm::registry::hosted {
namespace {

constexpr Duration pause_after_failure = 500ms;
constexpr Duration idle_time = 30s;
constexpr std::size_t usual_output = 16_KiB;
/// Longer than any key, so that cutting a prefix to it changes nothing.
constexpr std::size_t longest_prefix = 256;

}  // namespace

/// Follows one prefix on every host. A round asks each of them once, for an answer that is given after it has begun.
class Reader::View {
 public:
  View(const Reader& reader, std::string prefix, bool certain)
      : client_(reader.client()), prefix_(std::move(prefix)), certain_(certain), links_(reader.hosts_.size()) {
    for (std::size_t index = 0; index < links_.size(); ++index) links_[index].address = reader.hosts_[index];
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() {
    for (Link& link : links_) {
      if (link.connection) link.connection->close();
    }
  }

  [[nodiscard]] const Client& client() const { return client_; }

  Operation<std::vector<ServiceInfo>> list(const Query& query) {
    for (;;) {
      const std::uint64_t round = ++round_;
      co_await hear_hosts(round);
      const std::uint64_t edition = edition_;
      const std::vector<const Mirror*> answers = answers_to(round);
      Duration limit = Duration::max();
      if (is_enough(answers, links_.size(), certain_)) {
        std::vector<ServiceInfo> servers = query.matching(merger_.merge(answers));
        if (servers != query.known) co_return servers;
      } else {
        limit = time_until_old_enough(answers, round);
        std::vector<ServiceInfo> servers = query.matching(Merger().merge(answers));
        if (query.any_will_do && !servers.empty()) co_return servers;
      }
      co_await watch(edition, limit);
    }
  }

  TimePoint used_at = Clock::now();

 private:
  struct Link {
    std::string address;
    std::optional<Connection> connection;
    Mirror mirror;
    std::uint64_t round = 0;  // The latest that has ended, with an answer or an error.
    std::optional<Error> error;
    bool is_slow = false;  // It has failed or been late, and has not answered since.
    Condition wanted;
    Operation<Reply>* held = nullptr;
    Operation<void> following;
  };

  [[nodiscard]] std::size_t needed() const { return certain_ ? quorum_of(links_.size()) : 1; }

  Operation<void> hear_hosts(std::uint64_t round) {
    wake_links();
    for (TimePoint deadline = never;;) {
      const bool enough = answers_to(round).size() >= needed();
      const auto is_awaited = [&](const Link& link) { return link.round < round && !(enough && link.is_slow); };
      if (std::ranges::none_of(links_, is_awaited)) break;
      if (enough) deadline = std::min(deadline, Clock::now() + patience_for_rest);
      if (Clock::now() >= deadline) break;
      co_await changed_.wait(client_, enough ? patience_for_rest : Duration::max());
    }
    for (Link& link : links_) link.is_slow = link.is_slow || link.round < round;
  }

  Operation<void> watch(std::uint64_t edition, Duration limit) {
    const TimePoint deadline = deadline_after(Clock::now(), limit);
    ++watchers_;
    const AtExit leave([this] { --watchers_; });
    while (edition_ == edition && Clock::now() < deadline) {
      for (Link& link : links_) start_following(link);
      co_await changed_.wait(client_, std::chrono::ceil<Duration>(deadline - Clock::now()));
    }
  }

  [[nodiscard]] std::vector<const Mirror*> answers_to(std::uint64_t round) const {
    std::vector<const Mirror*> answers;
    for (const Link& link : links_) {
      if (link.round >= round && !link.error) answers.push_back(&link.mirror);
    }
    return answers;
  }

  /// Throws if waiting won't do, because too few hosts have answered.
  [[nodiscard]] Duration time_until_old_enough(const std::vector<const Mirror*>& answers, std::uint64_t round) const {
    Duration soonest = Duration::max();
    for (const Mirror* answer : answers) {
      if (answer->age() < least_age(certain_)) soonest = std::min(soonest, least_age(certain_) - answer->age());
    }
    if (answers.size() >= needed() && soonest != Duration::max()) return soonest;
    Error why(Errc::registry, "two of the registry's hosts are the same server");
    for (const Link& link : links_) {
      if (link.round >= round && link.error && why.errc() == Errc::registry) why = *link.error;
    }
    if (answers.empty()) throw Error(why);
    fail(Errc::registry, "{} of the registry's {} hosts must answer: {}", needed(), links_.size(), why.what());
  }

  void wake_links() {
    for (Link& link : links_) {
      if (link.held != nullptr) link.held->cancel();
      link.wanted.notify_all();
      start_following(link);
    }
  }

  void start_following(Link& link) {
    if (link.following.done()) link.following = follow(link);
  }

  Operation<void> follow(Link& link) {
    for (bool has_retried = false; link.round < round_ || watchers_ > 0;) {
      if (link.error && link.round == round_) co_await link.wanted.wait(client_, pause_after_failure);
      const std::uint64_t round = round_;
      Result<bool> changed = co_await ask(link, link.round == round && !link.error).as_result();
      if (!changed && changed.error().errc() == Errc::cancelled && round != round_) continue;
      // A client that has not been run learns only now that a host has restarted.
      if (!changed && changed.error().errc() == Errc::connection_lost && !std::exchange(has_retried, true)) continue;
      has_retried = false;
      const bool had_failed = link.error.has_value();
      link.error = changed ? std::nullopt : std::optional(blame_host(link.address, changed.error()));
      link.round = round;
      link.is_slow = !changed;
      const bool is_news = changed ? changed.value() || had_failed : !had_failed;
      if (is_news) ++edition_;
      changed_.notify_all();
      if (is_news && link.round == round_) break;  // The watchers are about to begin a round.
    }
  }

  Operation<bool> ask(Link& link, bool hold) {
    const std::uint64_t round = round_;
    if (!link.connection) link.connection = co_await client_.async_connect(link.address);
    for (std::string output(usual_output, '\0');;) {
      hold = hold && round == round_;
      const std::string args = Question{prefix_, link.mirror.position(), hold}.encode();
      const CallOptions options{.output = output, .timeout = client_.options().timeout + (hold ? longest_hold : 0s)};
      Operation<Reply> call = link.connection->async_call(wire::services_method, args, options);
      link.held = hold ? &call : nullptr;
      const AtExit forget([&] { link.held = nullptr; });
      Result<Reply> answered = co_await call.as_result();
      if (answered || answered.error().errc() != Errc::output_too_small) {
        const Reply reply = answered.value();
        co_return link.mirror.apply(Summary::decode(reply.result), reply.output);
      }
      const std::uint64_t needed = answered.error().needed();
      if (needed <= output.size() || needed > max_listed * (max_entry_size + longest_prefix))
        fail(Errc::registry, "its list takes {} bytes; give a longer prefix", needed);
      output.resize(needed + needed / 4);
    }
  }

  Client client_;
  std::string prefix_;
  bool certain_;
  Merger merger_;
  std::uint64_t round_ = 0;
  std::uint64_t edition_ = 0;  // Grows when a host tells of a change, fails, or comes back.
  std::size_t watchers_ = 0;
  Condition changed_;
  std::vector<Link> links_;
};

Reader::Reader(std::vector<std::string> hosts, const ClientOptions& options)
    : hosts_(std::move(hosts)), client_(options_for_hosts(options)) {}

Reader::~Reader() { client_.close(); }

Operation<std::vector<ServiceInfo>> Reader::list(Query query) {
  const std::string prefix = query.prefix.substr(0, longest_prefix) + (query.exact ? "@" : "");
  std::shared_ptr<View>& known = views_[{prefix, query.certain}];
  if (!known) known = std::make_shared<View>(*this, prefix, query.certain);
  const std::shared_ptr<View> view = known;
  const AtExit note_use([&] { view->used_at = Clock::now(); });
  if (sweeping_.done()) sweeping_ = drop_idle_views();
  co_return co_await view->list(query);
}

// A certain view keeps its memory of revisions, and its client uses it all the time.
Operation<void> Reader::drop_idle_views() {
  while (!views_.empty()) {
    co_await client_.async_sleep(idle_time);
    std::vector<std::shared_ptr<View>> idle;
    std::erase_if(views_, [&](const auto& entry) {
      const std::shared_ptr<View>& view = entry.second;
      if (entry.first.second || view.use_count() > 1 || Clock::now() < view->used_at + idle_time) return false;
      idle.push_back(view);
      return true;
    });
  }
}

}  // namespace longarm::registry::hosted
