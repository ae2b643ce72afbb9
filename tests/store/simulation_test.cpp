// A seeded simulation of a store's servers, clients, registry and network. The decisions are made by the real
// `Ownership`, `Lease` and `Sighting`, and a hosted registry's `Table`, `Mirror` and `Merger`; what carries their
// messages is a model. The rules are those of
// docs/internals/store-consistency.md.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "registry/hosted/mirror.hpp"
#include "registry/hosted/table.hpp"
#include "registry/lease.hpp"
#include "store/ownership.hpp"

namespace longarm::simulation {
namespace {

namespace hosted = registry::hosted;
using registry::Lease;
using store::Verdict;
using Time = std::chrono::milliseconds;

enum class Rule {
  none,
  owner_only,
  drop_keys,
  wait_to_join,
  server_lease,
  read_lease,
  new_term,
  watched_expiry,
  epoch,
  noted_writes,
  noted_rivals,
  giver_lease,
  old_hosts,
  most_hosts
};

enum class Kind { directory, etcd, one_host, three_hosts };

constexpr std::size_t key_count = 6;
constexpr std::size_t host_count = 4;
constexpr std::size_t client_count = 3;
const std::string label_name = "store:kv";

store::KeyHash hash_of(std::size_t key) { return store::hash_key(std::to_string(key)); }

struct Process {
  double clock_rate = 1;
  Time frozen_until{};
  Time no_registry_until{};
  std::map<std::string, registry::Sighting> sightings{};
  std::array<hosted::Mirror, 3> mirrors{};
  hosted::Merger merger{};
  std::array<Time, 3> no_head_until{};
  bool alive = true;
};

struct SimulatedServer : Process {
  SimulatedServer(std::uint64_t id, std::size_t its_host) : ownership(id), host(its_host) {
    entry = {"cache", id, {fmt::format("host{}:1", host)}, {{label_name, store::Label{.weight = 1 + host}.encode()}}};
  }

  store::Ownership ownership;
  std::size_t host;
  ServiceInfo entry;
  Lease lease;
  std::string file;
  hosted::Record record;
  ServiceInfo written;
  std::map<std::size_t, std::uint64_t> values;
  std::map<std::size_t, Time> written_at;
  bool leaves = false;
};

struct SimulatedClient : Process {
  struct Link {
    store::Epoch epoch = UINT64_MAX;
    LeaseTime lease_end;
    std::uint64_t connection = 0;  // A server drops what an earlier one still carries, once it has seen a later one.
    std::uint64_t latest_seen = 0;
  };
  store::Members members;
  std::map<std::uint64_t, Link> links;
  std::array<Time, host_count> cut_until{};
};

class World {
 public:
  World(unsigned seed, Rule omitted, Kind kind)
      : random_(seed),
        omitted_(omitted),
        is_etcd_(kind == Kind::etcd),
        heads_(kind == Kind::three_hosts ? 3
               : kind == Kind::one_host  ? 1
                                         : 0) {}

  /// Returns whether every get was right.
  bool run() {
    for (Head& head : heads_) restart(head);
    for (std::size_t host = 0; host < 2; ++host) start_server(host);
    for (SimulatedClient& client : clients_) {
      client.clock_rate = any_rate();
      keep_listing(client);
      keep_getting(client);
    }
    for (std::size_t key = 0; key < key_count; ++key) start_write(key);
    keep_disturbing();
    while (now_ < 300s && right_) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    return right_;
  }

  std::uint64_t hits = 0;
  std::uint64_t writes = 0;
  std::uint64_t handed_over = 0;

 private:
  using Action = std::function<void()>;
  struct Issued {
    store::Ticket ticket;
    Time at;
  };
  using Tickets = std::map<std::uint64_t, Issued>;  // By the server that has issued it.

  bool one_in(unsigned count) { return random_() % count == 0; }
  Time up_to(Time most) { return Time(random_() % (most.count() + 1)); }
  double any_rate() { return 0.91 + 0.01 * static_cast<double>(random_() % 19); }
  Time delay() { return one_in(60) ? up_to(one_in(4) ? 25s : 3s) : up_to(40ms); }
  [[nodiscard]] LeaseTime clock(const Process& process) const {
    return LeaseTime(std::chrono::duration_cast<LeaseClock::duration>((now_ + 1h) * process.clock_rate));
  }

  void after(Time pause, Action action) { events_.emplace(now_ + pause, std::move(action)); }
  /// Not while the process is frozen, and never once it has ended.
  void in(Process& process, Time pause, Action action) {
    after(pause, [this, &process, action = std::move(action)]() mutable {
      if (!process.alive) return;
      now_ < process.frozen_until ? in(process, process.frozen_until - now_ + up_to(20ms), std::move(action))
                                  : action();
    });
  }

  // The registry: etcd, or a directory whose clock may be set.

  struct File {
    ServiceInfo entry;
    Time stamp;
    Time written;
    std::uint64_t joined;
  };

  [[nodiscard]] bool reaches_registry(const Process& process) const {
    return now_ >= std::max(process.no_registry_until, outage_until_);
  }

  void expire_leases() {
    if (is_etcd_)
      std::erase_if(files_, [&](const auto& file) { return now_ - file.second.written > registry::lease_time; });
  }

  /// `then` gets nothing if the registry can't be reached. A directory's files are read some time after its names.
  void list(Process& reader, bool certain, const std::function<void(std::optional<store::Members>)>& then) {
    if (!heads_.empty()) return list_heads(reader, certain, then);
    if (!reaches_registry(reader)) return in(reader, 100ms, [then] { then(std::nullopt); });
    std::set<std::string> names;
    for (const auto& [name, file] : files_) names.insert(name);
    for (const auto& [name, sighting] : reader.sightings) names.insert(name);
    in(reader, delay(), [=, this, &reader]() mutable {
      expire_leases();
      std::map<std::pair<std::uint64_t, Time>, ServiceInfo> found;
      for (const auto& [name, file] : std::map(files_)) {
        if (is_etcd_ || (names.contains(name) && is_listed(reader, name, certain)))
          found[{file.joined, file.stamp}] = file.entry;
      }
      std::erase_if(reader.sightings, [&](const auto& seen) { return !files_.contains(seen.first); });
      std::vector<ServiceInfo> servers;
      servers.reserve(found.size());
      for (const auto& [order, entry] : found) servers.push_back(entry);
      in(reader, delay(), [then, servers] { then(store::members_of(servers, label_name)); });
    });
  }

  bool is_listed(Process& reader, const std::string& name, bool certain) {
    const Time stamp = files_.at(name).stamp;
    registry::Sighting& sighting = reader.sightings[name];
    sighting.note(stamp, now_ + clock_step_ - stamp, clock(reader), clock(reader));
    if (sighting.has_run_out()) after(delay(), [this, name] { files_.erase(name); });
    return !sighting.has_run_out() && ((certain && omitted_ != Rule::watched_expiry) || sighting.seems_alive());
  }

  // A hosted registry.

  struct Head : Process {
    std::optional<hosted::Table> table;
  };

  void restart(Head& head) {
    head.clock_rate = any_rate();
    head.table.emplace(++last_head_id_, clock(head));
  }

  /// Runs `act` at each head that the process reaches, and then, if its answer is in time, what that returns.
  void ask_heads(Process& asker, const std::function<Action(std::size_t)>& act, const Action& then) {
    const auto ended = std::make_shared<bool>();
    for (std::size_t index = 0; index < heads_.size(); ++index) {
      if (!reaches_registry(asker) || now_ < asker.no_head_until.at(index)) continue;
      in(heads_[index], delay(), [=, this, &asker] {
        heads_[index].table->expire(clock(heads_[index]));
        in(asker, delay(), [ended, take = act(index)] {
          if (!*ended) take();
        });
      });
    }
    in(asker, 60ms + up_to(one_in(10) ? 2s : 200ms), [=] {
      *ended = true;
      then();
    });
  }

  void list_heads(Process& reader, bool certain, const std::function<void(std::optional<store::Members>)>& then) {
    const auto answers = std::make_shared<std::vector<const hosted::Mirror*>>();
    const auto act = [=, this, &reader, known = positions(reader)](std::size_t index) -> Action {
      std::string records;
      hosted::Summary summary = heads_[index].table->read({"", known.at(index)}, clock(heads_[index]), records);
      if (omitted_ == Rule::old_hosts) summary.age = 1h;
      return [=, &reader] {
        reader.mirrors.at(index).apply(summary, records);
        answers->push_back(&reader.mirrors.at(index));
      };
    };
    ask_heads(reader, act, [=, this, &reader] {
      if (!hosted::is_enough(*answers, voting_heads(), certain)) return then(std::nullopt);
      then(store::members_of(reader.merger.merge(*answers), label_name));
    });
  }

  static std::array<hosted::Position, 3> positions(const Process& reader) {
    return {reader.mirrors[0].position(), reader.mirrors[1].position(), reader.mirrors[2].position()};
  }

  [[nodiscard]] std::size_t voting_heads() const { return omitted_ == Rule::most_hosts ? 1 : heads_.size(); }

  void write_to_heads(SimulatedServer& server) {
    hosted::Record& record = server.record;
    if (std::exchange(server.written, server.entry) != server.entry)
      record = {registry::entry_key(server.entry),
                record.revision + 1,
                server.entry.server_id,
                {},
                registry::encode_entry({server.entry})};
    const auto receipts = std::make_shared<std::size_t>();
    const auto act = [this, receipts, record](std::size_t index) -> Action {
      heads_[index].table->write("", record, clock(heads_[index]));
      return [receipts] { ++*receipts; };
    };
    ask_heads(server, act, [this, receipts, &server] {
      if (*receipts >= hosted::quorum_of(voting_heads())) server.lease.end_write(clock(server), true);
      in(server, one_in(3) ? registry::renewal_interval : up_to(500ms), [this, &server] { keep_renewing(server); });
    });
  }

  void withdraw_from_heads(SimulatedServer& server) {
    ++server.record.revision;
    server.record.state = hosted::Record::State::withdrawn;
    for (Head& head : heads_) {
      if (!one_in(4)) head.table->write("", server.record, clock(head));
    }
  }

  void disturb_heads(SimulatedServer& server, Time until) {
    Head& head = heads_[random_() % heads_.size()];
    if (one_in(3)) restart(head);
    if (one_in(4)) head.frozen_until = until;
    for (Time& cut : server.no_head_until) cut = one_in(2) ? until : cut;
  }

  // Servers.

  void start_server(std::size_t host) {
    if (on_host_.at(host) != nullptr) on_host_.at(host)->alive = false;
    SimulatedServer& server = servers_.emplace_back(servers_.size() + 1, host);
    server.clock_rate = any_rate();
    on_host_.at(host) = &server;
    keep_renewing(server);
    keep_following(server);
  }

  void keep_renewing(SimulatedServer& server) {
    const bool creates = server.lease.begin_write(clock(server)) == Lease::Write::create;
    if (!heads_.empty()) return write_to_heads(server);
    in(server, delay(), [=, this, &server, entry = server.entry] {
      if (!reaches_registry(server))
        return in(server, registry::renewal_interval, [this, &server] { keep_renewing(server); });
      expire_leases();
      const bool found = creates || files_.contains(server.file);
      if (creates) files_.erase(std::exchange(server.file, fmt::format("{}.{}", entry.server_id, server.lease.term())));
      if (found) files_[server.file] = {entry, now_ + clock_step_, now_, entry.server_id};
      in(server, delay(), [=, this, &server] {
        server.lease.end_write(clock(server), found);
        in(server, one_in(3) ? registry::renewal_interval : up_to(500ms), [this, &server] { keep_renewing(server); });
      });
    });
  }

  [[nodiscard]] RegistryLease lease_of(const SimulatedServer& server) const {
    return {omitted_ == Rule::new_term ? 1 : server.lease.term(),
            std::chrono::floor<Duration>(server.lease.left(clock(server)))};
  }

  static void publish_label(SimulatedServer& server, bool leaving = false) {
    const store::Ownership& own = server.ownership;
    server.entry.labels[label_name] =
        store::Label{.term = own.term(), .adopted = own.adopted(), .weight = 1 + server.host, .leaving = leaving}
            .encode();
  }

  void keep_following(SimulatedServer& server) {
    const auto again = [this, &server] {
      publish_label(server);
      in(server, up_to(500ms), [this, &server] { keep_following(server); });
    };
    if (server.leaves) return leave(server);
    server.ownership.note_term(lease_of(server).term);
    server.ownership.expire_tickets(clock(server));
    publish_label(server);
    if (lease_of(server).left <= 0ms) return again();
    list(server, true, [=, this, &server](std::optional<store::Members> members) {
      if (!members) return again();
      store::Members newcomers;
      for (store::Member& member : *members) {
        if (omitted_ == Rule::wait_to_join) member.label.adopted = server.ownership.adopted();
        if (std::ranges::count(server.ownership.members(), member.server_id, &store::Member::server_id) == 0)
          newcomers.push_back(member);
      }
      take_tickets(server, newcomers, [=, this, &server](const Tickets& tickets) {
        if (!server.ownership.begin_adopting(*members)) return again();
        give_up_keys(server, tickets, [=, &server] {
          server.ownership.end_adopting();
          again();
        });
      });
    });
  }

  void leave(SimulatedServer& server) {
    take_tickets(server, server.ownership.members(), [this, &server](const Tickets& tickets) {
      server.ownership.begin_leaving();
      give_up_keys(server, tickets, [this, &server] {
        publish_label(server, true);
        in(server, up_to(8s), [this, &server] { stop(server); });
      });
    });
  }

  void stop(SimulatedServer& server) {
    server.alive = false;
    files_.erase(server.file);
    withdraw_from_heads(server);
  }

  void take_tickets(SimulatedServer& giver, const store::Members& from,
                    const std::function<void(const Tickets&)>& then) {
    if (from.empty() || !giver.ownership.is_settled()) return then({});
    const auto tickets = std::make_shared<Tickets>();
    for (const store::Member& member : from) {
      SimulatedServer& taker = servers_.at(member.server_id - 1);
      if (&taker == &giver) continue;
      in(taker, delay(), [=, this, &giver, &taker] {
        const Issued issued{taker.ownership.issue_ticket(giver.entry.server_id, clock(taker)), now_};
        in(giver, delay(), [=] { tickets->emplace(member.server_id, issued); });
      });
    }
    in(giver, 80ms + up_to(200ms), [=] { then(*tickets); });
  }

  void give_up_keys(SimulatedServer& server, const Tickets& tickets, const Action& then) {
    in(server, delay(), [=, this, &server, lease = lease_of(server)] {
      const store::Ownership& own = server.ownership;
      std::erase_if(server.values, [&](const auto& value) {
        const store::KeyHash hash = hash_of(value.first);
        if (!own.is_changing() || omitted_ == Rule::drop_keys || own.keeps(hash)) return false;
        const store::Member* owner = store::owner_of(hash, own.members());
        const bool is_newest = own.may_hand_over(hash, lease) || omitted_ == Rule::giver_lease;
        if (is_newest && owner != nullptr && tickets.contains(owner->server_id))
          offer(server, servers_.at(owner->server_id - 1), tickets.at(owner->server_id), value.first, value.second);
        return true;
      });
      then();
    });
  }

  /// A large store's last offers come long after its first.
  void offer(SimulatedServer& giver, SimulatedServer& taker, Issued issued, std::size_t key, std::uint64_t number) {
    in(taker, one_in(3) ? up_to(20s) : delay(), [=, this, &giver, &taker] {
      store::Ownership& own = taker.ownership;
      Verdict verdict = own.judge_offer(hash_of(key), issued.ticket, lease_of(taker), clock(taker));
      if (omitted_ == Rule::noted_rivals && taker.written_at[key] < issued.at)
        verdict = own.judge(hash_of(key), own.epoch(), lease_of(taker));
      if (verdict == Verdict::done && taker.values.emplace(key, number).second) {
        own.note_write(hash_of(key));
        ++handed_over;
      }
      if (verdict != Verdict::done && verdict != Verdict::absent)
        in(giver, up_to(300ms), [=, this, &giver, &taker] { offer(giver, taker, issued, key, number); });
    });
  }

  store::Answer judge(const SimulatedServer& server, std::size_t key, store::Epoch epoch) {
    RegistryLease lease = lease_of(server);
    const auto granted = static_cast<std::uint32_t>(server.ownership.read_lease(lease).count());
    if (omitted_ == Rule::server_lease) lease.left = 1h;
    Verdict verdict =
        server.ownership.judge(hash_of(key), omitted_ == Rule::epoch ? server.ownership.epoch() : epoch, lease);
    if (verdict == Verdict::not_owner && omitted_ == Rule::owner_only) verdict = Verdict::done;
    return {verdict, granted, server.ownership.epoch()};
  }

  // Clients.

  void keep_listing(SimulatedClient& client) {
    list(client, false, [this, &client](std::optional<store::Members> members) {
      if (members) client.members = *members;
      in(client, up_to(one_in(20) ? 20s : 1s), [this, &client] { keep_listing(client); });
    });
  }

  SimulatedServer* server_for(const SimulatedClient& client, std::size_t key) {
    const store::Member* owner = store::owner_of(hash_of(key), client.members);
    if (owner == nullptr) return nullptr;
    SimulatedServer& server = servers_.at(owner->server_id - 1);
    return now_ < client.cut_until.at(server.host) ? nullptr : &server;
  }

  /// A call that has no answer in time is given up, with its connection, and may still arrive.
  void call(SimulatedClient& client, SimulatedServer& server, std::size_t key, const Action& change,
            const std::function<void(bool done)>& then) {
    SimulatedClient::Link& link = client.links[server.entry.server_id];
    const auto ended = std::make_shared<bool>();
    in(server, delay(), [=, this, &client, &server, &link, sent = link, asked = clock(client)] {
      if (sent.connection < link.latest_seen) return;
      link.latest_seen = sent.connection;
      const store::Answer answer = judge(server, key, sent.epoch);
      if (answer.verdict == Verdict::done) change();
      if (now_ < client.cut_until.at(server.host)) return;
      in(client, delay(), [=, &link] {
        if (std::exchange(*ended, true)) return;
        link.epoch = answer.epoch;
        link.lease_end = std::max(link.lease_end, asked + Duration(answer.lease_ms));
        then(answer.verdict == Verdict::done);
      });
    });
    in(client, 1s, [=, &link] {
      if (std::exchange(*ended, true)) return;
      ++link.connection;
      then(false);
    });
  }

  void start_write(std::size_t key) {
    SimulatedClient& client = clients_.at(random_() % client_count);
    in(client, up_to(key % 2 == 0 ? 1500ms : 12s),
       [=, this, &client, erases = one_in(6)] { write(client, key, erases); });
  }

  /// Each key has one write at a time, which is tried until it succeeds.
  void write(SimulatedClient& client, std::size_t key, bool erases) {
    const Action again = [=, this, &client] { write(client, key, erases); };
    SimulatedServer* server = server_for(client, key);
    if (server == nullptr) return in(client, 100ms, again);
    const std::uint64_t number = acknowledged_.at(key) + 1;
    const auto change = [=, this] {
      erases ? void(server->values.erase(key)) : void(server->values[key] = number);
      server->written_at[key] = now_;
      if (omitted_ != Rule::noted_writes) server->ownership.note_write(hash_of(key));
    };
    call(client, *server, key, change, [=, this, &client](bool done) {
      if (!done) return in(client, up_to(200ms), again);
      acknowledged_.at(key) = number;
      ++writes;
      start_write(key);
    });
  }

  /// Gets are one-sided, so they work on a server that is frozen.
  void keep_getting(SimulatedClient& client) {
    in(client, up_to(200ms), [this, &client] { keep_getting(client); });
    const std::size_t key = random_() % key_count;
    SimulatedServer* server = server_for(client, key);
    if (server == nullptr || !server->alive) return;
    const auto left = client.links[server->entry.server_id].lease_end - clock(client);
    if (left < 4s && one_in(4))
      call(
          client, *server, key, [] {}, [](bool) {});
    if (left <= 0s && omitted_ != Rule::read_lease) return;
    in(client, delay(), [=, this, least = acknowledged_.at(key)] {
      const auto found = server->values.find(key);
      if (!server->alive || found == server->values.end()) return;
      ++hits;
      right_ = found->second >= least;
    });
  }

  void keep_disturbing() {
    after(up_to(one_in(3) ? 500ms : 8s), [this] { keep_disturbing(); });
    const std::size_t host = random_() % host_count;
    SimulatedClient& client = clients_.at(random_() % client_count);
    SimulatedServer* server = on_host_.at(host);
    const Time until = now_ + up_to(one_in(2) ? 25s : 5s);
    if (server == nullptr || !server->alive) return start_server(host);
    if (!heads_.empty() && one_in(3)) return disturb_heads(*server, until);
    switch (random_() % 13) {
      case 0:
        return start_server(host);
      case 1:
        server->alive = false;
        break;
      case 2:
        return stop(*server);
      case 3:
      case 12:
        server->leaves = true;
        break;
      case 4:
      case 5:
        server->frozen_until = until;
        break;
      case 6:
        server->no_registry_until = until;
        break;
      case 7:
        client.no_registry_until = until + 10s;
        break;
      case 8:
        client.frozen_until = until;
        break;
      case 9:
        client.cut_until.at(host) = until;
        break;
      case 10:
        outage_until_ = one_in(2) ? until : outage_until_;
        break;
      default:
        clock_step_ += up_to(2h) - 1h;
    }
  }

  std::mt19937_64 random_;
  const Rule omitted_;
  const bool is_etcd_;
  std::vector<Head> heads_;
  std::uint64_t last_head_id_ = 0;
  Time now_{};
  std::multimap<Time, Action> events_;
  bool right_ = true;

  std::map<std::string, File> files_;
  Time clock_step_{};
  Time outage_until_{};
  std::deque<SimulatedServer> servers_;  // By ID, from 1.
  std::array<SimulatedServer*, host_count> on_host_{};
  std::array<SimulatedClient, client_count> clients_;
  std::array<std::uint64_t, key_count> acknowledged_{};
};

unsigned seed_count() {
  const char* more = std::getenv("LONGARM_TEST_SEEDS");
  return more != nullptr ? static_cast<unsigned>(std::stoi(more)) : 300;
}

TEST(Simulation, NoGetGivesAnOlderValue) {
  std::uint64_t hits = 0;
  std::uint64_t writes = 0;
  std::uint64_t handed_over = 0;
  for (unsigned seed = 0; seed < seed_count(); ++seed) {
    World world(seed, Rule::none, static_cast<Kind>(seed % 4));
    ASSERT_TRUE(world.run()) << "seed " << seed;
    hits += world.hits;
    writes += world.writes;
    handed_over += world.handed_over;
  }
  EXPECT_GT(hits, 1000U * seed_count()) << "a store that always misses is never wrong";
  EXPECT_GT(writes, 150U * seed_count());
  EXPECT_GT(handed_over, seed_count());
}

TEST(Simulation, EveryRuleIsNeeded) {
  for (int rule = 1; rule <= static_cast<int>(Rule::most_hosts); ++rule) {
    const auto omitted = static_cast<Rule>(rule);
    const unsigned first_kind = omitted >= Rule::old_hosts ? 2 : 0;
    unsigned seed = 0;
    while (seed < 2000 && World(seed, omitted, static_cast<Kind>(first_kind + (seed + 1) % 2)).run()) ++seed;
    EXPECT_LT(seed, 2000U) << "rule " << rule;
    RecordProperty(fmt::format("first_seed_without_rule_{}", rule), static_cast<int>(seed));
  }
}

}  // namespace
}  // namespace longarm::simulation
