#include "support/process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

using Arguments = std::vector<std::string>;

void say(const std::string& line) { std::cout << line << std::endl; }

[[noreturn]] void rest() {
  for (;;) pause();
}

[[noreturn]] void play_server(const Arguments& args) {
  Server server({.listen = {args.at(0)},
                 .token = args.at(3),
                 .allow_anyone = true,
                 .transport = parse_transport(args.at(1)),
                 .threads = 1,
                 .max_clients = static_cast<unsigned>(std::stoul(args.at(4)))});
  const Region data = Region::create(child_region_size, Access::read);
  fill_pattern(data.bytes(), std::stoull(args.at(2)));
  server.publish("data", data);
  server.publish("scratch", Region::create(child_region_size));
  ParkedCalls parked;
  server.handle("park", parked.handler());
  server.start();
  say(server.addresses().at(0));
  rest();
}

[[noreturn]] void play_busy_client(const Arguments& args) {
  const Client client({.token = args.at(2), .transport = parse_transport(args.at(1))});
  const Connection connection = client.connect(args.at(0));
  const RemoteRegion data = connection.open("data");
  const RemoteRegion scratch = connection.open("scratch");
  const Buffer sent = client.allocate(256_KiB);
  const Buffer fetched = client.allocate(512_KiB);
  fill_pattern(sent);
  for (bool first = true;; first = false) {
    auto read = data.async_read(0, fetched.slice(0, 256_KiB));
    auto write = scratch.async_write(0, sent);
    auto call = connection.async_call("echo", {}, {.input = sent, .output = fetched.slice(256_KiB, 256_KiB)});
    wait_all(read, write, call);
    if (first) say("working");
  }
}

[[noreturn]] void play_crowd(const Arguments& args) {
  const Client client({.transport = parse_transport(args.at(1))});
  std::vector<Operation<Connection>> connecting(std::stoul(args.at(2)));
  for (auto& attempt : connecting) attempt = client.async_connect(args.at(0));
  std::vector<Operation<RemoteRegion>> opening;
  opening.reserve(connecting.size());
  for (auto& attempt : connecting) opening.push_back(attempt.wait().async_open("data"));
  wait_all(opening);
  say("connected");
  rest();
}

int play(const std::string& part, const Arguments& args) {
  std::thread([] {
    std::cin.get();  // Nothing is ever sent, so this returns when the parent has gone.
    _exit(0);
  }).detach();
  try {
    if (part == "server") play_server(args);
    if (part == "busy_client") play_busy_client(args);
    if (part == "crowd") play_crowd(args);
  } catch (const Error& error) {
    say(error.what());
  }
  _exit(1);
}

}  // namespace

int run_tests_or_child(int argc, char** argv) {
  rlimit descriptors{};
  check(getrlimit(RLIMIT_NOFILE, &descriptors), "read the descriptor limit");
  descriptors.rlim_cur = descriptors.rlim_max;
  check(setrlimit(RLIMIT_NOFILE, &descriptors), "raise the descriptor limit");
  if (argc > 2 && std::string_view(argv[1]) == "--child") return play(argv[2], {argv + 3, argv + argc});
  testing::GTEST_FLAG(brief) = true;
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

std::uint64_t private_memory(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:" && status >> kibibytes) return kibibytes * 1024;
  }
  fail(Errc::system, "cannot read the memory use of process {}", process);
}

std::uint64_t open_descriptors(pid_t process) {
  return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process)), {});
}

std::chrono::nanoseconds processor_time(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (const int failure = clock_getcpuclockid(process, &clock)) throw errno_error("find a process's clock", failure);
  check(clock_gettime(clock, &time), "read a process's clock");
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Child Child::server(const std::string& listen, Transport transport, std::uint64_t generation, const std::string& token,
                    unsigned max_clients) {
  Child child({"server", listen, std::string(to_string(transport)), std::to_string(generation), token,
               std::to_string(max_clients)});
  child.address_ = child.hear();
  if (child.address_.find(' ') != std::string::npos) throw std::runtime_error(child.address_);
  return child;
}

Child Child::busy_client(const std::string& address, Transport transport, const std::string& token) {
  return Child({"busy_client", address, std::string(to_string(transport)), token});
}

Child Child::crowd(const std::string& address, Transport transport, unsigned count) {
  return Child({"crowd", address, std::string(to_string(transport)), std::to_string(count)});
}

Child::Child(std::vector<std::string> arguments) {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  line_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);

  arguments.insert(arguments.begin(), {std::filesystem::read_symlink("/proc/self/exe").string(), "--child"});
  std::vector<char*> argv(arguments.size() + 1);
  std::transform(arguments.begin(), arguments.end(), argv.begin(), [](std::string& text) { return text.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDOUT_FILENO);
  const int failure = posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw errno_error("start a child", failure);
}

Child::Child(Child&& other) noexcept
    : pid_(std::exchange(other.pid_, 0)), line_(std::move(other.line_)), address_(std::move(other.address_)) {}

Child& Child::operator=(Child&& other) noexcept {
  kill();
  pid_ = std::exchange(other.pid_, 0);
  line_ = std::move(other.line_);
  address_ = std::move(other.address_);
  return *this;
}

std::string Child::hear() const {
  std::string line;
  pollfd watched{line_.get(), POLLIN, 0};
  for (char next = 0; poll(&watched, 1, 60'000) == 1 && read(line_.get(), &next, 1) == 1; line += next) {
    if (next == '\n') return line;
  }
  throw std::runtime_error("a child ended or fell silent");
}

void Child::freeze() const {
  siginfo_t stopped{};
  if (pid_ > 0 && ::kill(pid_, SIGSTOP) == 0) waitid(P_PID, pid_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

void Child::thaw() const {
  if (pid_ > 0) ::kill(pid_, SIGCONT);
}

void Child::kill() {
  if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  pid_ = 0;
}

}  // namespace longarm::test
