// StoreHost: the handlers that stand between a store's calls and its table.

#include <algorithm>
#include <list>
#include <mutex>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/host.hpp"
#include "base/text.hpp"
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
        table_(layout, region_.bytes()) {}

  void serve(Server& server) {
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
  }

  [[nodiscard]] StoreStatus status() const {
    if (forked_since(born_)) fail(Errc::invalid_argument, "a store's host can't be used in a forked child");
    const std::lock_guard lock(mutex_);
    return table_.header().status(names_.store);
  }

 private:
  /// A put whose value is on its way. If it never gets there, its reservation is given back.
  struct Arrival {
    ~Arrival() {
      if (host) host->abandon(reservation);
    }

    std::shared_ptr<Host> host;  // Null once the table has the reservation.
    Table::Reservation reservation;
    Fingerprint key;
  };

  struct Put {
    Call call;
    Fingerprint key;
    std::optional<Table::Reservation> reservation{};
  };

  /// A page fault on a server's thread would hold up all its clients, and running out of memory there is fatal.
  static Region resident_region(std::uint64_t size) {
    Region region = Region::create(size, Access::read);
    const Bytes bytes = region.bytes();
    for (std::size_t at = 0; at < bytes.size(); at += page_size()) *static_cast<volatile std::byte*>(&bytes[at]) = {};
    return region;
  }

  void start_put(Call call) {
    const CallArgs request = CallArgs::decode(call.args());
    check_key(request.key);
    if (call.input_size() > std::min<std::uint64_t>(layout_.capacity, max_value_size)) {
      return call.fail(fmt::format("a value of {} is too large for this store", format_size(call.input_size())));
    }
    Put put{std::move(call), layout_.fingerprint(request.key)};
    {
      const std::lock_guard lock(mutex_);
      table_.count(request.hits);
      put.reservation = table_.reserve(put.call.input_size());
      if (!put.reservation) return waiting_.push_back(std::move(put));
    }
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
    const std::uint64_t checksum = value.size() <= longest_checksummed ? checksum_of(arrival.key, value) : 0;
    std::unique_lock lock(mutex_);
    Located stored = table_.commit(arrival.reservation, arrival.key, checksum);
    resume_waiting(std::move(lock));
    call.reply(bytes_of(stored));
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
    const Fingerprint key = layout_.fingerprint(request.key);
    std::unique_lock lock(mutex_);
    table_.count(request.hits);
    std::uint8_t was_stored = table_.erase(key) ? 1 : 0;
    lock.unlock();
    call.reply(bytes_of(was_stored));
  }

  void count_hits(Call call) {
    const CallArgs request = CallArgs::decode(call.args());
    std::unique_lock lock(mutex_);
    table_.count(request.hits);
    lock.unlock();
    call.reply();
  }

  const unsigned born_ = fork_generation();
  const Names names_;
  const Layout layout_;
  const Region region_;
  const Buffer values_;

  mutable std::mutex mutex_;
  Table table_;
  // A cancelled call counts against its client's quota until it is dropped, so no client can make this long.
  std::list<Put> waiting_;
};

}  // namespace store

StoreHost::StoreHost(Server& server, std::string_view name, std::uint64_t capacity, const StoreHostOptions& options) {
  const std::vector<RegionInfo> regions = server.status().regions;
  if (std::ranges::count(regions, store::Names(name).region, &RegionInfo::name) > 0) {
    fail(Errc::invalid_argument, "the server has a store {} already", quote(name));
  }
  host_ = make_process_owned<store::Host>(server, name, store::Layout::plan(capacity, options.max_keys));
  host_->serve(server);
}

StoreStatus StoreHost::status() const {
  if (!host_) fail(Errc::invalid_argument, "this store's host has been moved from");
  return host_->status();
}

}  // namespace longarm
