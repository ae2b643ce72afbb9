// Whatever a forked child does, and however long it lives, its parent behaves as if there were no child.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <thread>

#include "base/epoll.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "registry/stage.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

/// One end of a line between a test and its descendants. It is no `Descriptor`, so it stays open across forks.
struct Line {
  void say(const std::string& text) const { check(send(fd, text.data(), text.size(), MSG_NOSIGNAL), "send"); }
  /// Empty once every holder of the other end has gone, or after a minute.
  [[nodiscard]] std::string hear() const {
    std::string text(200, '\0');
    text.resize(std::max<ssize_t>(0, recv(fd, text.data(), text.size(), 0)));
    return text;
  }

  int fd = -1;
};

/// Runs a function in a forked child, where the test's checks work as usual and decide the exit status.
class Forked {
 public:
  explicit Forked(const std::function<void(Line)>& body) {
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
    const timeval minute{60, 0};
    for (const int end : ends) check(setsockopt(end, SOL_SOCKET, SO_RCVTIMEO, &minute, sizeof minute), "set a timeout");
    std::cout.flush();
    pid_ = check(fork(), "fork");
    ::close(ends.at(pid_ == 0 ? 0 : 1));
    line.fd = ends.at(pid_ == 0 ? 1 : 0);
    if (pid_ != 0) return;
    alarm(60);
    EXPECT_NO_THROW(body(line));
    std::cout.flush();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;
  ~Forked() {
    kill();
    ::close(line.fd);
  }

  [[nodiscard]] bool succeeds() {
    int status = -1;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }
  void kill() {
    if (pid_ != 0 && ::kill(pid_, SIGKILL) == 0) waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  Line line;

 private:
  pid_t pid_ = 0;
};

void echo_until_the_test_ends(Line line) {
  for (std::string text; !(text = line.hear()).empty();) line.say(text);
}

/// Leaves the line to a child that outlives this process, and waits to be killed.
void fork_a_survivor(Line line) {
  if (check(fork(), "fork") == 0) {
    echo_until_the_test_ends(line);
    _exit(0);
  }
  line.say("forked");
  pause();
}

bool survivor_answers(const Forked& parent) {
  parent.line.say("still there");
  return parent.line.hear() == "still there";
}

bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

LONGARM_SCENES(Forks, {Medium::tcp, Medium::local});

TEST_P(Forks, AKilledServerIsSeenToDieAndFreesItsPortAndNameWhileItsChildLives) {
  const stage::Scratch scratch;
  server_options.name = "forker";
  server_options.registry = client_options.registry = scratch / "names";
  Forked parent([&](Line line) {
    publish_zeros("data", 64);
    line.say(address());
    if (line.hear() == "fork") fork_a_survivor(line);
  });
  const std::string where = parent.line.hear();
  const Connection node = client().connect(where);
  const RemoteRegion data = node.open("data");
  auto call = node.async_call("park");
  node.call("echo");
  ASSERT_EQ(client().services().size(), 1U);
  parent.line.say("fork");
  ASSERT_EQ(parent.line.hear(), "forked");
  parent.kill();

  EXPECT_TRUE(fails(Errc::connection_lost, [&] { call.wait(); }));
  server_options.name.clear();
  server_options.listen = {where};
  EXPECT_EQ(address(), where);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { data.write(0, "late"); }));
  if (!is_local()) {  // Once is enough, since the entry takes its lease to go.
    EXPECT_TRUE(eventually([&] { return client().services().empty(); }, 30s));
  }
  EXPECT_TRUE(survivor_answers(parent));
}

TEST_P(Forks, AKilledClientIsSeenToDieWhileItsChildLives) {
  Forked parent([&](Line line) {
    const RemoteRegion data = client().connect(line.hear()).open("data");
    fork_a_survivor(line);
  });
  publish_zeros("data", 64);
  parent.line.say(address());
  ASSERT_EQ(parent.line.hear(), "forked");
  ASSERT_EQ(server().status().clients.size(), 1U);
  parent.kill();
  EXPECT_TRUE(eventually([&] { return server().status().clients.empty(); }));
  EXPECT_TRUE(survivor_answers(parent));
}

TEST_P(Forks, ARegistryEntryOutlivesAChildButNotItsServer) {
  const stage::Scratch scratch;
  server_options.name = "forker";
  server_options.registry = client_options.registry = scratch / "names";
  auto named = std::make_optional<Server>(server_options);
  named->start();
  EXPECT_TRUE(Forked([&](Line) { named.reset(); }).succeeds());
  EXPECT_EQ(client().connect("@forker").call("echo", "here").result, "here");

  const Forked child(echo_until_the_test_ends);
  server_options.listen = named->addresses();
  named.reset();
  EXPECT_TRUE(client().services().empty());
  EXPECT_EQ(address(), server_options.listen.at(0));
  EXPECT_TRUE(survivor_answers(child));
}

TEST_P(Forks, AChildServesAnInheritedRegionAndReadsFromItsParent) {
  const Region region = publish_pattern("data", 64_KiB);
  const RemoteRegion own = connection().open("data");
  Forked child([&](Line line) {
    std::vector<std::byte> bytes(64_KiB);
    Client(client_options).connect(address()).open("data").read(0, bytes);
    EXPECT_TRUE(has_pattern(bytes));
    Server second(server_options);
    second.publish("inherited", region);
    second.start();
    line.say(second.addresses().at(0));
    EXPECT_EQ(line.hear(), "done");
  });
  const Bytes bytes = memory(64_KiB, false);
  client().connect(child.line.hear()).open("inherited").read(0, bytes);  // The named transport never falls back.
  EXPECT_TRUE(has_pattern(bytes));
  child.line.say("done");
  EXPECT_TRUE(child.succeeds());
  own.read(1, bytes.first(100));
  EXPECT_TRUE(has_pattern(bytes.first(100), 1));
}

TEST(ForkedDescriptors, AChildNeverClosesANumberThatItHasReused) {
  auto wakeup = std::make_optional<Wakeup>();
  auto region = std::make_optional(Region::create(4_MiB));
  constexpr int numbers = 100;
  ASSERT_LT(wakeup->fd(), numbers - 1);
  EXPECT_TRUE(Forked([&](Line) {
                EXPECT_EQ(wakeup->fd(), -1);
                for (int fd = 3; fd < numbers; ++fd) check(dup2(STDERR_FILENO, fd), "reuse a number");
                EXPECT_TRUE(Forked([&](Line) { EXPECT_TRUE(is_open(3) && is_open(numbers - 1)); }).succeeds());
                wakeup.reset();
                region.reset();
                for (int fd = 3; fd < numbers; ++fd) EXPECT_TRUE(is_open(fd)) << fd;
              }).succeeds());
}

TEST(ForkedDescriptors, AnotherLibrarysAreLetGoUnlessTheirNumberHasMovedOn) {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), "make a pipe");
  const Descriptor reading(ends[0]);
  const ForeignDescriptor writing(ends[1]);
  const int moved_on = check(socket(AF_UNIX, SOCK_STREAM, 0), "make a socket");
  const ForeignDescriptor outdated(moved_on);
  check(dup2(STDERR_FILENO, moved_on), "reuse a number");

  Forked child([&](Line line) {
    EXPECT_TRUE(is_open(ends[1])) << "its owner may still close that number";
    EXPECT_EQ(write(moved_on, "", 0), 0);
    EXPECT_EQ(line.hear(), "done");
  });
  ::close(ends[1]);
  ::close(moved_on);
  char byte = 0;
  EXPECT_EQ(read(reading.get(), &byte, 1), 0) << "the child still held the pipe when fork returned";
  child.line.say("done");
  EXPECT_TRUE(child.succeeds());
}

TEST(ForkedDescriptors, NoneSlipsThroughAndNoLockIsHeldWhateverOtherThreadsDo) {
  std::atomic<pid_t> logged_in = 0;
  set_log_sink([&](LogLevel, std::string_view line) {
    if (line == "from a child") logged_in = getpid();
  });
  const std::uint64_t before = descriptors_in_use();
  {
    const auto churn = [](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Epoll set;
        const Descriptor slow = Descriptor::make([] {
          const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
          std::this_thread::yield();
          return fd;
        });
        log(LogLevel::warning, "churn {}", random_id());
      }
    };
    const std::array threads{std::jthread(churn), std::jthread(churn)};
    for (int round = 0; round < 100 && !HasFailure(); ++round) {
      EXPECT_TRUE(Forked([&](Line) {
                    EXPECT_EQ(descriptors_in_use(), before + 1);  // With its line.
                    const Wakeup fresh;
                    EXPECT_NE(random_id(), 0U);
                    log(LogLevel::warning, "from a child");
                    EXPECT_TRUE(eventually([&] { return logged_in == getpid(); }));
                  }).succeeds());
    }
  }
  set_log_sink({});
}

}  // namespace
}  // namespace longarm::test
