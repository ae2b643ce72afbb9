// A cache over any number of servers. Start as many as you like; clients find them by their service's name.
//
//   04_store serve LISTEN
//   04_store prefix WORD...    says how many of the words were cached as a prefix, and caches the rest

#include <unistd.h>

#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm::literals;

namespace {

void serve(const std::string& listen) {
  longarm::Server server({.listen = {listen}, .name = "cache"});
  const longarm::StoreHost host(server, "kv", 16_MiB);
  server.start();
  pause();
}

/// As a language model's server does with blocks of tokens: each key stands for all the words up to its own.
void cache_prefix(const std::vector<std::string>& words) {
  std::vector<std::string> keys;
  keys.reserve(words.size());
  for (const std::string& word : words) keys.push_back((keys.empty() ? "" : keys.back()) + "/" + word);

  const longarm::Store kv(longarm::Client(), "@cache/kv");
  const std::size_t cached = kv.longest_prefix(keys);
  std::vector<longarm::KeyValue> rest;
  for (std::size_t index = cached; index < keys.size(); ++index) rest.push_back({keys[index], words[index]});
  kv.put_many(rest);

  std::array<char, 256> word{};
  const std::optional<std::size_t> size = kv.get(keys.back(), word);  // Nothing is a miss.
  std::cout << cached << " cached, ending in " << std::string_view(word.data(), size.value_or(0)) << '\n';
  kv.close();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 2 && args[0] == "serve") {
    serve(args[1]);
  } else if (args.size() >= 2 && args[0] == "prefix") {
    cache_prefix({args.begin() + 1, args.end()});
  } else {
    std::cerr << "usage: 04_store serve LISTEN | prefix WORD...\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
