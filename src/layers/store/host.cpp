// StoreHost: the handlers that stand between a store's calls and its table.

#include <algorithm>
#include <list>
#include <mutex>

#include <unistd.h>
#include <longarm/service.hpp>
#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/ticker.hpp"
#include "base/units.hpp"
#include "store/table.hpp"

namespace longarm {
namespace store {

class Host : public std::enable_shared_from_this<Host> {
 public:
  Host(Server& server, std::string_view name, const Layout& layout)
      : names_(name),
        layout_(layout),
        region_(resident_region(layout.values_offset + layout.capacity)),
        values_(server.pin(region_.bytes().subspan(layout.values_offset), std::make_shared<Region>(region_))),
        table_(layout, region_.bytes()),
        ownership_(server.id()) {}
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    const std::lock_guard lock(service_mutex_);
    stopping_ = true;
    if (service_) service_->client().close();  // So that the ticker doesn't wait for the registry.
  }

  void serve(Server& server) {
    if (!server.options().name.empty()) prepare_to_join(server);
    const auto self = shared_from_this();
    const HandlerOptions for_writers{.places_input = true, .region = names_.region};
    const HandlerOptions for_readers{.places_input = true, .region = names_.region, .access = Access::read};
    server.handle(
        names_.put, [self](Call call) { self->start_put(std::move(call)); }, for_writers);
    // These two never ask for their input, so none is read.
    server.handle(
        names_.erase, [self](Call call) { self->erase(std::move(call)); }, for_writers);
    server.handle(
        names_.hits, [self](Call call) { self->count_hits(std::move(call)); }, for_readers);
    server.publish(names_.region, region_);
    if (entry_) entry_->set_label(names_.label, label_.encode());
    if (checks_owner()) ticker_.emplace("longarm-store", 0ms, [this] { return follow_registry(); });
  }

  [[nodiscard]] StoreStatus status() const {
    if (forked_since(born_)) fail(Errc::invalid_argument, "a store's host can't be used in a forked child");
    const std::lock_guard lock(mutex_);
    return table_.header().status(names_.store);
  }

 private:
  struct Key {
    Fingerprint fingerprint;
    KeyHash hash = 0;
    Epoch epoch = no_epoch;  ///< Of the call.
  };

  /// A put whose value is on its way. If it never gets there, its reservation is given back.
  struct Arrival {
    ~Arrival() {
      if (host) host->abandon(reservation);
    }

    std::shared_ptr<Host> host;  // Null once the table has the reservation.
    Table::Reservation reservation;
    Key key;
  };

  struct Put {
    Call call;
    Key key;
    std::optional<Table::Reservation> reservation{};
  };

  /// A page fault on a server's thread would hold up all its clients, and running out of memory there is fatal.
  static Region resident_region(std::uint64_t size) {
    Region region = Region::create(size, Access::read);
    const Bytes bytes = region.bytes();
    for (std::size_t at = 0; at < bytes.size(); at += page_size()) *static_cast<volatile std::byte*>(&bytes[at]) = {};
    return region;
  }

  void prepare_to_join(Server& server) {
    std::array<char, 256> host_name{};
    check(gethostname(host_name.data(), host_name.size() - 1), "find this host's name");
    label_ = {.immutable = layout_.immutable != 0, .host = quick_hash(std::string_view(host_name.data()))};
    entry_ = server.registry_entry();
    service_name_ = "@" + server.options().name;
  }

  [[nodiscard]] bool checks_owner() const { return entry_ && layout_.immutable == 0; }

  /// A hosted registry takes only the server's present token, so a new token takes a new client.
  void keep_client_current() {
    ClientOptions options = entry_->client_options();
    if (service_ && service_->client().options().token == options.token) return;
    // With several hosts, a new client could see an older label than the last one did, until that write has ended.
    if (service_ && options.registry.find(',') != std::string::npos) no_listing_before_ = Clock::now() + 10s;
    change_ = {};
    options.shared = true;
    const std::lock_guard lock(service_mutex_);
    if (stopping_) fail(Errc::closed, "the store is stopping");
    service_.emplace(Client(options), service_name_, true);
  }

  /// One round of keeping up with the registry. Returns the pause before the next.
  Duration follow_registry() try {
    const RegistryLease lease = entry_->lease();
    if (lease.ended) return Duration::max();
    if (lease.term == 0) return 10ms;
    std::unique_lock lock(mutex_);
    if (ownership_.note_term(lease.term)) pause_ = shortest_pause;
    lock.unlock();
    publish_label();
    keep_client_current();
    if (lease.left <= 0ms || Clock::now() < no_listing_before_) return 100ms;
    if (ownership_.is_settled() && !change_.wait_for(Service::usual_age)) return 0ms;
    change_ = {};
    const std::vector<ServiceInfo> servers = service_->servers(0ms);
    adopt(members_of(servers, names_.label));
    publish_label();
    if (!ownership_.is_settled()) return std::exchange(pause_, std::min(pause_ * 2, 100ms));
    change_ = service_->async_wait_for_change(servers, {Duration::max()});
    return 0ms;
  } catch (const std::exception& error) {
    log(LogLevel::debug, "store {} cannot list its servers: {}", quote(names_.store), error.what());
    return Service::usual_age;
  }

  void adopt(Members members) {
    constexpr std::uint64_t slots_at_once = 4096;  // Puts wait meanwhile.
    std::unique_lock lock(mutex_);
    if (!ownership_.begin_adopting(std::move(members))) return;
    for (std::uint64_t slot = 0; ownership_.is_changing() && slot < layout_.slots(); slot += slots_at_once) {
      table_.sweep(static_cast<Slot>(slot), static_cast<Slot>(std::min(slot + slots_at_once, layout_.slots())),
                   [this](KeyHash key) { return ownership_.keeps(key); });
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
    ownership_.end_adopting();
  }

  // Only the ticker changes `ownership_`, so it may read that with no lock.
  void publish_label() {
    label_.term = ownership_.term();
    label_.adopted = ownership_.adopted();
    entry_->set_label(names_.label, label_.encode());
  }

  [[nodiscard]] Key key_of(const CallArgs& request) const {
    return {layout_.fingerprint(request.key), hash_key(request.key), request.epoch};
  }

  /// Under the lock.
  [[nodiscard]] Answer judge(const Key& key) const {
    if (key.epoch == no_epoch || !checks_owner()) return {};
    const RegistryLease lease = entry_->lease();
    return {ownership_.judge(key.hash, key.epoch, lease),
            static_cast<std::uint32_t>(ownership_.read_lease(lease).count()), ownership_.epoch()};
  }

  void start_put(Call call) {
    const CallArgs request = CallArgs::decode(call.args());
    check_key(request.key);
    if (call.input_size() > std::min<std::uint64_t>(layout_.capacity, max_value_size)) {
      return call.fail(fmt::format("a value of {} is too large for this store", format_size(call.input_size())));
    }
    Put put{std::move(call), key_of(request)};
    std::unique_lock lock(mutex_);
    table_.count(request.hits);
    if (Answer answer = judge(put.key); answer.verdict != Verdict::done) {
      lock.unlock();
      return put.call.reply(bytes_of(answer));
    }
    put.reservation = table_.reserve(put.call.input_size());
    if (!put.reservation) return waiting_.push_back(std::move(put));
    lock.unlock();
    receive(std::move(put));
  }

  void receive(Put put) {
    auto arrival = std::make_shared<Arrival>();
    arrival->host = shared_from_this();
    arrival->reservation = *put.reservation;
    arrival->key = put.key;
    put.call.receive(values_.slice(arrival->reservation.start, arrival->reservation.size), [arrival](Call call) {
      std::exchange(arrival->host, nullptr)->commit(*arrival, std::move(call));
    });
  }

  void commit(const Arrival& arrival, Call call) {
    const ConstBytes value = values_.bytes().subspan(arrival.reservation.start, arrival.reservation.size);
    const std::uint64_t checksum =
        value.size() <= longest_checksummed ? checksum_of(arrival.key.fingerprint, value) : 0;
    std::unique_lock lock(mutex_);
    Answer answer = judge(arrival.key);  // Again, since the value may have taken long.
    if (answer.verdict == Verdict::done) {
      answer.stored = table_.commit(arrival.reservation, arrival.key.fingerprint, checksum, arrival.key.hash);
    } else {
      table_.release(arrival.reservation);
    }
    resume_waiting(std::move(lock));
    call.reply(bytes_of(answer));
  }

  void abandon(const Table::Reservation& reservation) {
    std::unique_lock lock(mutex_);
    table_.release(reservation);
    resume_waiting(std::move(lock));
  }

  // Puts wait only for other reservations, and this runs whenever one of those goes.
  void resume_waiting(std::unique_lock<std::mutex> lock) {
    std::list<Put> resumed;
    std::uint64_t too_large = UINT64_MAX;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto put = next++;
      if (!put->call.cancelled()) {
        if (put->call.input_size() < too_large) put->reservation = table_.reserve(put->call.input_size());
        if (!put->reservation) {
          too_large = std::min(too_large, put->call.input_size());
          continue;
        }
      }
      resumed.splice(resumed.end(), waiting_, put);
    }
    lock.unlock();
    for (Put& put : resumed) {
      if (put.reservation) receive(std::move(put));
    }
  }

  void erase(Call call) {
    const CallArgs request = CallArgs::decode(call.args());
    const Key key = key_of(request);
    std::unique_lock lock(mutex_);
    table_.count(request.hits);
    Answer answer = judge(key);
    if (answer.verdict == Verdict::done && !table_.erase(key.fingerprint)) answer.verdict = Verdict::absent;
    lock.unlock();
    call.reply(bytes_of(answer));
  }

  void count_hits(Call call) {
    const CallArgs request = CallArgs::decode(call.args());
    std::unique_lock lock(mutex_);
    table_.count(request.hits);
    Answer answer = judge({.fingerprint{}, .epoch = request.epoch});
    lock.unlock();
    call.reply(bytes_of(answer));
  }

  static constexpr Duration shortest_pause = 2ms;

  const unsigned born_ = fork_generation();
  const Names names_;
  const Layout layout_;
  const Region region_;
  const Buffer values_;

  mutable std::mutex mutex_;
  Table table_;
  // A cancelled call counts against its client's quota until it is dropped, so no client can make this long.
  std::list<Put> waiting_;
  Ownership ownership_;

  std::optional<RegistryEntry> entry_;
  std::string service_name_;
  std::mutex service_mutex_;  // For the next two, which only the destructor shares with the ticker.
  bool stopping_ = false;
  std::optional<Service> service_;
  Operation<std::vector<ServiceInfo>> change_;
  TimePoint no_listing_before_;  // Unless the store is immutable, or its server has no name.
  Label label_;
  Duration pause_ = shortest_pause;
  std::optional<Ticker> ticker_;
};

}  // namespace store

StoreHost::StoreHost(Server& server, std::string_view name, std::uint64_t capacity, const StoreHostOptions& options) {
  const std::vector<RegionInfo> regions = server.status().regions;
  if (std::ranges::count(regions, store::Names(name).region, &RegionInfo::name) > 0) {
    fail(Errc::invalid_argument, "the server has a store {} already", quote(name));
  }
  store::Layout layout = store::Layout::plan(capacity, options.max_keys);
  layout.immutable = options.immutable ? 1 : 0;
  host_ = make_process_owned<store::Host>(server, name, layout);
  host_->serve(server);
}

StoreStatus StoreHost::status() const {
  if (!host_) fail(Errc::invalid_argument, "this store's host has been moved from");
  return host_->status();
}

}  // namespace longarm
