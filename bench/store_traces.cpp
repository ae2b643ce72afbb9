// A store as a cache: its hit rate beside exact LRU, and the share of its capacity that holds values.
// Each get that misses is followed by a put. The keys follow Zipf's law, and each keeps its size.
//
// Usage: store_bench [GETS]

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <list>
#include <longarm/longarm.hpp>
#include <random>
#include <unordered_map>

using namespace longarm;

namespace {

/// With no waste: it holds values up to the last byte of its capacity.
class ExactLru {
 public:
  explicit ExactLru(std::uint64_t capacity) : free_(capacity) {}

  bool get_or_put(std::size_t key, std::uint64_t size) {
    if (const auto found = places_.find(key); found != places_.end()) {
      order_.splice(order_.end(), order_, found->second);
      return true;
    }
    for (; free_ < size; order_.pop_front()) {
      free_ += order_.front().second;
      places_.erase(order_.front().first);
    }
    free_ -= size;
    places_[key] = order_.emplace(order_.end(), key, size);
    return false;
  }

 private:
  using Order = std::list<std::pair<std::size_t, std::uint64_t>>;
  std::uint64_t free_;
  Order order_;
  std::unordered_map<std::size_t, Order::iterator> places_;
};

struct Trace {
  const char* name;
  double least_size;
  double most_size;
  std::uint64_t capacity;
  std::size_t keys;
  double skew;
};

void run(const Trace& trace, Transport transport, long gets) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution exponent(std::log2(trace.least_size), std::log2(trace.most_size + 1));
  std::vector<double> weights;
  std::vector<std::size_t> sizes;
  while (sizes.size() < trace.keys) {
    sizes.push_back(static_cast<std::size_t>(std::exp2(exponent(random))));
    weights.push_back(std::pow(static_cast<double>(sizes.size()), -trace.skew));
  }
  std::discrete_distribution<std::size_t> popularity(weights.begin(), weights.end());

  Server server({.listen = {"127.0.0.1:0"}, .threads = 1});
  const StoreHost host(server, "kv", trace.capacity);
  server.start();
  // Those who only read must be heard too, so the puts come from another client.
  const Store reader(Client({.transport = transport}), server.addresses()[0] + "/kv");
  const Store writer(Client({.transport = transport}), server.addresses()[0] + "/kv");
  ExactLru exact(trace.capacity);
  std::vector<std::byte> buffer(static_cast<std::size_t>(trace.most_size) + 1);
  double hits = 0;
  double exact_hits = 0;
  double used = 0;
  double least_used = 1;
  for (long step = -gets / 2; step < gets; ++step) {
    const std::size_t key = popularity(random);
    const bool hit = reader.get(std::to_string(key), buffer).has_value();
    if (!hit) writer.put(std::to_string(key), Bytes(buffer).first(sizes[key]));
    const bool exact_hit = exact.get_or_put(key, sizes[key]);
    if (step < 0) continue;
    hits += hit ? 1 : 0;
    exact_hits += exact_hit ? 1 : 0;
    const double share = static_cast<double>(host.status().used) / static_cast<double>(trace.capacity);
    used += share;
    least_used = std::min(least_used, share);
  }
  const auto count = static_cast<double>(gets);
  std::printf("%-44s %-5s  hits %.1f%%, exact LRU %.1f%%;  use %.3f, at least %.3f\n", trace.name,
              std::string(to_string(transport)).c_str(), 100 * hits / count, 100 * exact_hits / count, used / count,
              least_used);
}

}  // namespace

int main(int argc, char** argv) try {
  const long gets = argc > 1 ? std::stol(argv[1]) : 60'000;
  for (const Trace& trace : {Trace{"4 KiB in 16 MiB, skew 0.99", 4_KiB, 4_KiB, 16_MiB, 100'000, 0.99},
                             Trace{"1 KiB to 4 MiB in 1 GiB, skew 0.99", 1_KiB, 4_MiB, 1_GiB, 100'000, 0.99},
                             Trace{"1 KiB to 4 MiB in 128 MiB, skew 0.8", 1_KiB, 4_MiB, 128_MiB, 5'000, 0.8}}) {
    for (const Transport transport : {Transport::local, Transport::tcp}) run(trace, transport, gets);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
