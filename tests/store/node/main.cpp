// A server or client of the store @cache/kv in a process of its own, for tests to kill and freeze.
//
//   store_node REGISTRY serve LISTEN CAPACITY [COPIES]     with COPIES, it is immutable
//   store_node REGISTRY race TRANSPORT SEED     puts, erases and gets for a minute; prints "hits" for each 100 right
//                                               values, and a line that starts with "WRONG" for any other

#include <csignal>

#include <cmath>
#include <iostream>
#include <longarm/longarm.hpp>
#include <random>

#include "base/clock.hpp"
#include "base/settings.hpp"
#include "store/values.hpp"

using namespace longarm;

namespace {

class Racer {
 public:
  Racer(const Client& client, unsigned seed) : store_(client, "@cache/kv"), random_(seed) {}

  void step() {
    const unsigned choice = random_() % 16;
    if (choice < 5) return put();
    if (choice == 5) return void(store_.erase(any_key()));
    if (choice == 6) {
      const std::array keys{any_key(), any_key(), any_key(), any_key()};
      const auto values = store_.get_many(keys);
      for (std::size_t index = 0; index < keys.size(); ++index) check(keys.at(index), values.at(index));
      return;
    }
    const std::string key = any_key();
    const Store::Size size = store_.get(key, buffer_);
    check(key, size ? std::optional(std::string_view(buffer_).substr(0, *size)) : std::nullopt);
  }

 private:
  static constexpr std::size_t largest = 5_MiB;  // Past the longest that has a checksum.

  std::string any_key() { return "key" + std::to_string(random_() % (random_() % 2 == 0 ? 4 : 64)); }

  void put() {
    const std::string key = any_key();
    const auto size = static_cast<std::size_t>(std::exp2(std::uniform_real_distribution(3.0, 20.0)(random_)));
    store_.put(key, test::marked_value(key, random_() % 32 == 0 ? largest : size, random_()));
  }

  void check(const std::string& key, const std::optional<std::string_view>& value) {
    if (!value) return;
    if (!test::is_value_of(key, *value)) std::cout << "WRONG value of " << value->size() << " bytes" << std::endl;
    if (++hits_ % 100 == 0) std::cout << "hits" << std::endl;
  }

  Store store_;
  std::mt19937_64 random_;
  std::string buffer_ = std::string(largest, '\0');
  std::uint64_t hits_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(1) == "serve") {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, nullptr);
    Server server({.listen = {args.at(2)},
                   .allow_anyone = true,
                   .name = "cache",
                   .registry = args.at(0),
                   .threads = 2,
                   .max_clients = 16});
    const StoreHost host(
        server, "kv", std::stoull(args.at(3)),
        {.immutable = args.size() > 4, .copies = args.size() > 4 ? static_cast<unsigned>(std::stoi(args[4])) : 1});
    server.start();
    int signal = 0;
    return sigwait(&stop, &signal);
  }
  Racer racer(Client({.transport = parse_transport(args.at(2)), .registry = args.at(0)}), std::stoi(args.at(3)));
  for (const TimePoint end = Clock::now() + 60s; Clock::now() < end;) {
    try {
      racer.step();
    } catch (const Error& error) {
      if (error.errc() != Errc::unreachable) throw;
    }
  }
} catch (const std::exception& error) {
  std::cout << "WRONG end: " << error.what() << std::endl;
  return 1;
}
