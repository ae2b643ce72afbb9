// Does 64-byte reads for `bench/instructions` to count. Usage: read_cost ADDRESS/REGION BATCH ROUNDS async|blocking

#include <unistd.h>

#include <cstdio>
#include <longarm/longarm.hpp>
#include <string>
#include <vector>

// The pause lets the device finish, so that the wait has no idle polling in it. A blocking read can't have one.
extern "C" [[gnu::noinline]] void counted_read(const longarm::RemoteRegion& region,
                                               std::span<const longarm::Extent> batch, bool blocking) {
  if (blocking) return region.read(0, batch[0].bytes);
  auto read = batch.size() == 1 ? region.async_read(0, batch[0].bytes) : region.async_read_many(batch);
  usleep(static_cast<useconds_t>(3000 + 200 * batch.size()));
  read.wait();
}

int main(int count, char** arguments) try {
  if (count != 5) throw std::invalid_argument("usage: read_cost ADDRESS/REGION BATCH ROUNDS async|blocking");
  constexpr std::size_t size = 64;
  const std::string_view location = arguments[1];
  const std::size_t slash = location.find('/');
  const longarm::Client client({.transport = longarm::Transport::rdma});
  const auto region = client.connect(location.substr(0, slash)).open(location.substr(slash + 1));

  std::vector<longarm::Extent> batch(std::stoul(arguments[2]));
  const longarm::Buffer buffer = client.allocate(batch.size() * size);
  for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = {2 * size * i, buffer.bytes().subspan(size * i, size)};
  const bool blocking = std::string_view(arguments[4]) == "blocking";
  for (auto rounds = std::stoul(arguments[3]); rounds > 0; --rounds) counted_read(region, batch, blocking);
} catch (const std::exception& error) {
  std::fprintf(stderr, "read_cost: %s\n", error.what());
  return 1;
}
