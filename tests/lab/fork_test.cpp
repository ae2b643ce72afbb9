#include <sys/wait.h>

#include "base/descriptor.hpp"
#include "lab/guest.hpp"

namespace longarm::test {
namespace {

/// Children that live until the test ends.
class Forking : public OnEachDevice {
 protected:
  Forking() { check(pipe(lifeline_.data()), "make a pipe"); }
  ~Forking() override {
    for (const int end : lifeline_) close(end);
  }

  void fork_a_bystander() const {
    if (check(fork(), "fork") != 0) return;
    close(lifeline_[1]);
    char unused = 0;
    _exit(static_cast<int>(read(lifeline_[0], &unused, 1)));
  }

  const std::string address = GetParam().address + ":7610";
  const ServerOptions options{
      .listen = {address}, .allow_anyone = true, .transport = Transport::rdma, .threads = 1, .max_clients = 4};

 private:
  std::array<int, 2> lifeline_{};
};

TEST_P(Forking, TheParentsPinnedMemoryAndConnectionsStayRight) {
  std::vector<std::byte> served(64_KiB);
  std::vector<std::byte> sink(served.size());
  Server server(options);
  server.publish("heap", Region::wrap(served, Access::read));
  server.start();
  const Client client({.transport = Transport::rdma});
  const RemoteRegion region = client.connect(address).open("heap");
  const Buffer pinned = client.pin(sink);
  region.read(0, pinned);

  fork_a_bystander();
  const pid_t brief = check(fork(), "fork");
  if (brief == 0)
    _exit(fails(Errc::no_device, [&] { (void)Client({.transport = Transport::rdma}).connect(address); }) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(brief, &status, 0), brief);
  EXPECT_EQ(status, 0);

  // Writing would move these pages away from under the device, if the child shared them.
  fill_pattern(served);
  fill_pattern(sink, 1);
  region.read(0, pinned);
  EXPECT_TRUE(has_pattern(sink));
  EXPECT_EQ(server.status().counters.connections_accepted, 1U);
}

TEST_P(Forking, AChildKeepsNothingOfAParentThatDies) {
  const pid_t parent = check(fork(), "fork");
  if (parent == 0) {
    Server server(options);
    server.handle("fork", [&](Call call) {
      fork_a_bystander();
      call.reply();
    });
    server.start();
    sleep(100);
    _exit(1);
  }
  {
    const Client client({.transport = Transport::rdma});
    const Connection connection = client.connect(address);
    EXPECT_FALSE(error_of([&] { connection.call("fork"); }));
    EXPECT_EQ(kernel_objects(GetParam(), "qp"), 2U);
    ASSERT_EQ(kill(parent, SIGKILL), 0);
    ASSERT_EQ(waitpid(parent, nullptr, 0), parent);
    EXPECT_TRUE(eventually(client, [&] { return !connection.info().connected; }));
  }
  // A dead process's objects are listed with no pid. This process has none left.
  const std::string pinned = fmt::format("rdma resource show mr dev {} | wc -l", GetParam().name);
  EXPECT_TRUE(eventually([&] { return std::stoi(shell(pinned)) == 0; })) << shell("rdma resource show mr");
  Server(options).start();
}

LONGARM_ON_EACH_DEVICE(Forking);

}  // namespace
}  // namespace longarm::test
