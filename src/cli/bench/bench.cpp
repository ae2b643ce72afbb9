// Benchmarks of the public interface, with its default settings.

#include <algorithm>
#include <cstring>
#include <longarm/client.hpp>
#include <longarm/region.hpp>
#include <random>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/mapping.hpp"
#include "base/random.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/bench/meter.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"

namespace longarm::cli {
namespace {

/// Runs `step` over and over, and returns how many times.
template <class Step>
std::uint64_t repeat(Meter& meter, const Step& step) {
  std::uint64_t steps = 0;
  do {
    const TimePoint began = meter.begin_sample();
    const std::uint32_t stride = meter.stride();
    step();
    meter.end_sample(began, stride);
    for (std::uint32_t left = stride - 1; left > 0; --left) step();
    steps += stride;
  } while (meter.running());
  return steps;
}

/// Keeps one operation in flight on every lane: each starts when the one before it ends.
template <class Start>
class Lanes {
 public:
  Lanes(Meter& meter, const Start& start) : meter_(meter), start_(start) {}

  /// Returns how many operations ended. After a failure it starts no more, and throws when none is left.
  std::uint64_t run(const Client& client, unsigned connections, unsigned lanes_each) {
    for (unsigned connection = 0; connection < connections; ++connection) {
      for (unsigned lane = 0; lane < lanes_each; ++lane) launch(connection, lane);
    }
    while (ended_ < started_) client.wait();
    if (failure_) throw Error(*failure_);
    return ended_;
  }

 private:
  void launch(unsigned connection, unsigned lane) {
    TimePoint began;
    std::uint32_t weight = 0;
    if (--until_sample_ == 0) {
      began = meter_.begin_sample();
      until_sample_ = weight = meter_.stride();
    }
    start_(connection, lane).on_done([this, connection, lane, began, weight](const auto& result) {
      ++ended_;
      if (weight > 0) meter_.end_sample(began, weight);
      if (!result.ok() && !failure_) failure_ = result.error();
      if (meter_.running() && !failure_) launch(connection, lane);
    });
    ++started_;
  }

  Meter& meter_;
  const Start& start_;
  std::uint32_t until_sample_ = 1;
  std::uint64_t started_ = 0;
  std::uint64_t ended_ = 0;
  std::optional<Error> failure_;
};

class Bench {
 public:
  Bench(const Arguments& arguments, std::string_view operation, std::uint64_t size) : arguments_(arguments) {
    if (std::uint64_t{arguments.clients} * arguments.batch > most_in_flight) {
      fail(Errc::invalid_argument, "--clients times --batch may be at most {}", most_in_flight);
    }
    if (arguments.clients > 1) raise_resource_limits();
    client_.emplace(arguments.client_options());
    report_.operation = operation;
    report_.size = size;
    report_.batch = arguments.batch;
    report_.clients = arguments.clients;
  }

  std::vector<Connection> connect(std::string_view address) {
    const TimePoint start = Clock::now();
    auto connections = all([&](unsigned) { return client_->async_connect(address); });
    report_.connecting = Clock::now() - start;
    report_.transport = connections[0].info().transport;
    report_.fallback_reason = connections[0].info().fallback_reason;
    return connections;
  }

  std::vector<RemoteRegion> open() {
    const Location location = Location::parse(arguments_.target);
    const std::vector<Connection> connections = connect(location.address);
    auto regions =
        all([&](unsigned index) { return connections[index].async_open(location.region, {.wait = arguments_.wait}); });
    report_.transport = regions[0].transport();
    report_.fallback_reason = regions[0].fallback_reason();
    if (report_.size > regions[0].size() / (2 * arguments_.batch - 1)) {
      fail(Errc::out_of_range, "region {} has {} bytes, too few for {} of {} bytes at two sizes apart; {}",
           quote(location.region), regions[0].size(), counted(arguments_.batch, "operation"), report_.size,
           "lower --size or --batch");
    }
    return regions;
  }

  std::vector<Store> open_stores() {
    const TimePoint start = Clock::now();
    auto stores =
        all([&](unsigned) { return Store::async_open(*client_, arguments_.target, arguments_.store_options()); });
    report_.connecting = Clock::now() - start;
    for (const StoreServer& server : stores[0].servers())
      report_.transport = server.transport.value_or(report_.transport);
    return stores;
  }

  /// Room for `count` operations. The connections share it, since nothing looks at the contents.
  Bytes memory(std::uint64_t count) {
    if (arguments_.gpu) {
      const Bytes bytes =
          on_gpu_.emplace(Region::create_on_gpu(*arguments_.gpu, std::min(report_.size, UINT64_MAX / count) * count))
              .bytes();
      if (!arguments_.plain) pinned_ = client_->pin(bytes);
      return bytes;
    }
    if (report_.size > available_memory() / count) {
      fail(Errc::host_limit, "{} of {} don't fit the {} of memory available; lower --size or --batch",
           counted(count, "buffer"), format_size(report_.size), format_size(available_memory()));
    }
    if (report_.size == 0) return {};
    if (arguments_.plain) {
      plain_ = Mapping::anonymous(report_.size * count);
    } else {
      pinned_ = client_->allocate(report_.size * count);
    }
    const Bytes bytes = arguments_.plain ? plain_.bytes() : pinned_.bytes();
    std::memset(bytes.data(), 0xa5, bytes.size());  // Untouched pages would all be one page of zeros.
    return bytes;
  }

  std::vector<Extent> extents() {
    const std::uint64_t size = report_.size;
    if (size == 0) fail(Errc::invalid_argument, "--size must be at least 1");
    const Bytes bytes = memory(arguments_.batch);
    std::vector<Extent> batch;
    batch.reserve(arguments_.batch);
    for (std::uint64_t index = 0; index < arguments_.batch; ++index) {
      batch.push_back({2 * size * index, bytes.subspan(size * index, size)});
    }
    return batch;
  }

  /// Measures `step()` where one operation at a time is asked for, and otherwise `start(connection, lane)`.
  /// Each of them does `arguments.batch / lanes` operations.
  template <class Step, class Start>
  void measure(unsigned lanes, const Step& step, const Start& start) {
    // The first round warms up: it lets pools, credits and caches reach their size.
    for (const Duration length : {std::min(arguments_.seconds / 10, 200ms), arguments_.seconds}) {
      Meter meter(length);
      const std::uint64_t steps = arguments_.clients == 1 && lanes == 1
                                      ? repeat(meter, step)
                                      : Lanes(meter, start).run(*client_, arguments_.clients, lanes);
      report_.elapsed = meter.elapsed();
      report_.operations = steps * (arguments_.batch / lanes);
      report_.p50_us = meter.percentile_us(50);
      report_.p99_us = meter.percentile_us(99);
    }
    if (const auto connections = client_->status().connections; !connections.empty()) {
      report_.shared_memory = connections.front().shared_memory;
      report_.links = connections.front().links;
    }
    print(format_report(report_, arguments_.json));
  }

 private:
  static constexpr std::uint64_t most_in_flight = 4'000'000;

  /// Starts an operation for every connection, and returns their values. The first goes alone, so that only one
  /// waits for the server or the region, and says so.
  template <class Start, class T = decltype(std::declval<Start>()(0U).wait())>
  std::vector<T> all(const Start& start) {
    std::vector<T> values;
    values.reserve(arguments_.clients);
    values.push_back(start(0U).wait());
    std::vector<Operation<T>> operations;
    operations.reserve(arguments_.clients);
    for (unsigned index = 1; index < arguments_.clients; ++index) operations.push_back(start(index));
    for (Operation<T>& operation : operations) values.push_back(operation.wait());
    return values;
  }

  const Arguments& arguments_;
  Mapping plain_;
  std::optional<Region> on_gpu_;
  Buffer pinned_;
  std::optional<Client> client_;
  BenchReport report_;
};

struct Reading {
  static void one(const RemoteRegion& region, Extent extent) { region.read(extent.offset, extent.bytes); }
  static auto start_one(const RemoteRegion& region, Extent extent) {
    return region.async_read(extent.offset, extent.bytes);
  }
  static void many(const RemoteRegion& region, std::span<const Extent> batch) { region.read_many(batch); }
  static auto start_many(const RemoteRegion& region, std::span<const Extent> batch) {
    return region.async_read_many(batch);
  }
};

struct Writing {
  static void one(const RemoteRegion& region, Extent extent) { region.write(extent.offset, extent.bytes); }
  static auto start_one(const RemoteRegion& region, Extent extent) {
    return region.async_write(extent.offset, extent.bytes);
  }
  static void many(const RemoteRegion& region, std::span<const Extent> batch) { region.write_many(batch); }
  static auto start_many(const RemoteRegion& region, std::span<const Extent> batch) {
    return region.async_write_many(batch);
  }
};

/// Small transfers go as one list, which is their fast path. Each large one is replaced as soon as it ends.
template <class Direction>
void measure_transfers(const Arguments& arguments, std::string_view operation) {
  Bench bench(arguments, operation, arguments.size);
  const std::vector<RemoteRegion> regions = bench.open();
  const std::vector<Extent> batch = bench.extents();
  if (arguments.batch == 1 || arguments.size >= 64_KiB) {
    bench.measure(
        arguments.batch, [&region = regions[0], extent = batch[0]] { Direction::one(region, extent); },
        [&](unsigned index, unsigned lane) { return Direction::start_one(regions[index], batch[lane]); });
  } else {
    bench.measure(
        1, [&] { Direction::many(regions[0], batch); },
        [&](unsigned index, unsigned) { return Direction::start_many(regions[index], batch); });
  }
}

/// One client's batch of keys, drawn anew for each operation.
template <class Item>
class KeyBatches {
 public:
  KeyBatches(const Arguments& arguments, Bytes memory)
      : keys_(std::max(arguments.keys.value_or(1), arguments.batch)), batch_(arguments.batch) {
    for (std::uint64_t index = 0; index < batch_.size(); ++index) {
      batch_[index] = {name_, Bytes(memory.subspan(arguments.size * index, arguments.size))};
    }
  }

  [[nodiscard]] unsigned keys() const { return keys_; }
  /// Valid until the next call. Its keys are neighbours in number, which their hashes are not.
  std::span<const Item> starting_at(std::uint64_t first) {
    for (Item& item : batch_) {
      if (first >= keys_) first = 0;
      std::uint64_t number = first++;
      for (std::size_t at = name_.size(); at-- > name_.size() - digits; number /= 10) {
        item.key[at] = static_cast<char>('0' + number % 10);
      }
    }
    return batch_;
  }
  std::span<const Item> draw() { return starting_at(random_() % keys_); }

 private:
  static constexpr std::size_t digits = 10;
  const std::string name_ = "longarm.bench/" + std::string(digits, '0');
  const unsigned keys_;
  std::vector<Item> batch_;
  std::minstd_rand random_{static_cast<unsigned>(random_id())};
};

/// Puts the keys that don't have a value of the right size yet.
void put_missing(const Store& store, KeyBatches<KeyValue> values) {
  constexpr std::uint64_t at_once = 4096;
  for (std::uint64_t first = 0; first < values.keys(); first += at_once) {
    std::vector<std::string> keys;
    for (std::uint64_t key = first; key < std::min<std::uint64_t>(first + at_once, values.keys()); ++key) {
      keys.push_back(values.starting_at(key).front().key);
    }
    const ConstBytes value = values.draw().front().value;
    const std::vector<Store::Size> sizes = store.size_many(keys);
    std::vector<KeyValue> missing;
    for (std::size_t index = 0; index < keys.size(); ++index) {
      if (sizes[index] != value.size()) missing.push_back({keys[index], value});
    }
    store.put_many(missing);
  }
}

}  // namespace

void run_bench_put(const Arguments& arguments) {
  Bench bench(arguments, "put", arguments.size);
  const std::vector<Store> stores = bench.open_stores();
  KeyBatches<KeyValue> batches(arguments, bench.memory(arguments.batch));
  bench.measure(
      1, [&] { stores[0].put_many(batches.draw()); },
      [&](unsigned index, unsigned) { return stores[index].async_put_many(batches.draw()); });
}

void run_bench_get(const Arguments& arguments) {
  Bench bench(arguments, "get", arguments.size);
  const std::vector<Store> stores = bench.open_stores();
  // Unlike a read, a get looks at what has arrived, so clients can't share their memory.
  const std::uint64_t each = arguments.size * arguments.batch;
  const Bytes memory = bench.memory(std::uint64_t{arguments.batch} * arguments.clients);
  put_missing(stores[0], KeyBatches<KeyValue>(arguments, memory));
  std::vector<KeyBatches<KeyBuffer>> batches;
  batches.reserve(arguments.clients);
  while (batches.size() < arguments.clients)
    batches.emplace_back(arguments, memory.subspan(each * batches.size(), each));

  const auto check = [](const Store::Size& size) {
    if (!size) fail(Errc::not_found, "a get missed; lower --keys or --size, until the values fit the store");
  };
  const auto check_all = [check](const std::vector<Store::Size>& sizes) { std::ranges::for_each(sizes, check); };
  const auto step = [&] {
    const std::span<const KeyBuffer> batch = batches[0].draw();
    batch.size() == 1 ? check(stores[0].get(batch[0].key, batch[0].into)) : check_all(stores[0].get_many(batch));
  };
  bench.measure(1, step, [&](unsigned index, unsigned) {
    return stores[index].async_get_many(batches[index].draw()).then(check_all);
  });
}

void run_bench_read(const Arguments& arguments) { measure_transfers<Reading>(arguments, "read"); }
void run_bench_write(const Arguments& arguments) { measure_transfers<Writing>(arguments, "write"); }

void run_bench_atomic(const Arguments& arguments) {
  constexpr std::uint64_t size = sizeof(std::uint64_t);
  Bench bench(arguments, "atomic", size);
  const std::vector<RemoteRegion> regions = bench.open();
  bench.measure(
      arguments.batch, [&] { regions[0].fetch_add(0, 1); },
      [&](unsigned index, unsigned lane) { return regions[index].async_fetch_add(2 * size * lane, 1); });
}

void run_bench_call(const Arguments& arguments) {
  const std::uint64_t size = arguments.size;
  Bench bench(arguments, "call", size);
  const std::vector<Connection> servers = bench.connect(arguments.target);
  const std::string_view method = arguments.one_way ? "longarm.discard" : "echo";
  const Bytes memory = bench.memory(std::uint64_t{arguments.batch} * (arguments.one_way ? 1 : 2));
  std::vector<CallOptions> payloads(arguments.batch);
  for (std::uint64_t lane = 0; lane < payloads.size(); ++lane) {
    payloads[lane].input = memory.subspan(size * lane, size);
    if (!arguments.one_way) payloads[lane].output = memory.subspan(size * (payloads.size() + lane), size);
  }
  bench.measure(
      arguments.batch, [&] { servers[0].call(method, {}, payloads[0]); },
      [&](unsigned index, unsigned lane) { return servers[index].async_call(method, {}, payloads[lane]); });
}

}  // namespace longarm::cli
