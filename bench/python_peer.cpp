// The C++ side of `bench/python`: prints the seconds that each blocking 1 MiB transfer takes.
// Usage: python_peer ADDRESS TRANSPORT read|write SECONDS

#include <cstdio>
#include <longarm/longarm.hpp>

using namespace longarm;

int main(int count, char** arguments) try {
  if (count != 5) throw std::invalid_argument("usage: python_peer ADDRESS local|tcp read|write SECONDS");
  const Client client({.transport = std::string_view(arguments[2]) == "local" ? Transport::local : Transport::tcp});
  const RemoteRegion region = client.connect(arguments[1]).open("scratch");
  const Buffer buffer = client.allocate(1_MiB);
  region.read(0, buffer);
  const bool reading = std::string_view(arguments[3]) == "read";
  const auto time_for = [&](double seconds) {
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> taken{};
    int done = 0;
    for (; taken.count() < seconds; taken = std::chrono::steady_clock::now() - start) {
      for (int i = 0; i < 20; ++i, ++done) reading ? region.read(0, buffer) : region.write(0, buffer);
    }
    return taken.count() / done;
  };
  time_for(0.05);
  std::printf("%g\n", time_for(std::stod(arguments[4])));
} catch (const std::exception& error) {
  std::fprintf(stderr, "python_peer: %s\n", error.what());
  return 1;
}
