// What many encrypted clients, and many handshakes that never end, cost a server. The clients' ends are left out of the
// count: they are in a child process, or are bare sockets.

#include <malloc.h>
#include <sys/wait.h>

#include <future>

#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "encryption/pair.hpp"

namespace longarm::test {
namespace {

using EncryptedCrowds = EncryptedPair;

std::ptrdiff_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::ptrdiff_t>(heap.uordblks + heap.hblkhd);
}

TEST_F(EncryptedCrowds, CostUnder32KiBForEachIdleClient) {
  constexpr std::ptrdiff_t count = 500;
  const std::string address = start();
  open(address + "/secret-region", options).read(0, buffer);
  const std::ptrdiff_t before = heap_in_use();
  const pid_t child = check(fork(), "fork");
  if (child == 0) {
    const Client client(options);
    std::vector<RemoteRegion> regions;
    while (std::ssize(regions) < count)
      regions.emplace_back(client.connect(address).open("secret-region")).read(0, buffer);
    raise(SIGSTOP);
    _exit(0);
  }
  const AtExit end([child] {
    if (kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);
  });
  int status = 0;
  ASSERT_TRUE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  ASSERT_TRUE(eventually([&] { return std::ssize(server->status().clients) == count; }));
  EXPECT_TRUE(eventually([&] { return (heap_in_use() - before) / count < static_cast<std::ptrdiff_t>(32_KiB); }));
  RecordProperty("bytes_for_each", static_cast<int>((heap_in_use() - before) / count));
}

TEST_F(EncryptedCrowds, OfHandshakesTakeBoundedMemoryAndStopNoClient) {
  const std::string address = start();
  std::string recorded_hello;
  {
    Relay relay(address);
    relay.edit_with([&](const std::string& piece, bool) { recorded_hello += recorded_hello.empty() ? piece : ""; });
    static_cast<void>(Client(options).connect(relay.address()));
  }
  const std::string endless_hello =
      std::string("\x16\x03\x01\x1f\x00\x01\x01\xff\xff", 9) + std::string(0x1f00 - 4, 'x');
  const RemoteRegion connected = open(address + "/secret-region", options);
  const std::ptrdiff_t before = heap_in_use();

  std::vector<Descriptor> flood;
  std::ptrdiff_t most = 0;
  while (flood.size() < 600) {
    const std::string& hello = flood.size() % 8 == 0 ? recorded_hello : endless_hello;
    ASSERT_TRUE(send_all(flood.emplace_back(dial(address)), hello));
    connected.read(0, buffer);
    most = std::max(most, heap_in_use() - before);
  }
  EXPECT_TRUE(Client(options).connect(address).info().encrypted);
  EXPECT_LT(most, static_cast<std::ptrdiff_t>(32_MiB));
  RecordProperty("most_bytes", static_cast<int>(most));
}

TEST_F(EncryptedCrowds, ShakeHandsWhileTheServingThreadIsBusy) {
  const std::string address = start();
  std::promise<void> release;
  std::atomic<bool> busy = false;
  server->handle("block", [&](Call call) {
    busy = true;
    release.get_future().wait();
    call.reply();
  });
  const Client client(options);
  Operation<Reply> blocked = client.connect(address).async_call("block");
  EXPECT_TRUE(eventually(client, [&] { return busy.load(); }));
  Relay relay(address);
  Operation<Connection> connecting = client.async_connect(relay.address());
  EXPECT_TRUE(eventually(client, [&] { return relay.turns().size() >= 2; })) << "so another thread has answered";
  release.set_value();
  wait_all(blocked, connecting);
}

}  // namespace
}  // namespace longarm::test
