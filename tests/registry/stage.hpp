#pragma once
// What the tests of names and replicas set up: folders, child processes and etcd.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "registry/registry.hpp"
#include "support/checks.hpp"

namespace longarm::stage {

using test::eventually;
using test::fails;

inline testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

inline void write_file(const std::string& path, std::string_view text) {
  std::ofstream(path, std::ios::binary) << text;
}

inline std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

class Scratch {
 public:
  Scratch() {
    if (mkdtemp(path_.data()) == nullptr) throw errno_error("make a folder");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  [[nodiscard]] std::string operator/(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

 private:
  std::string path_ = "/tmp/longarm-test-XXXXXX";
};

/// Killed when this is dropped, or when the thread that started it ends.
class Child {
 public:
  explicit Child(std::vector<std::string> words, const std::string& output = "/dev/null") {
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    pid_ = check(fork(), "fork");
    if (pid_ != 0) return;
    const int fd = ::open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(fd, 1) == 1 && dup2(fd, 2) == 2) execvp(argv[0], argv.data());
    _exit(127);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  /// Returns the status that waitpid gives.
  int wait() {
    int status = -1;
    if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }
  void kill() {
    if (pid_ != 0) ::kill(pid_, SIGKILL);
    wait();
  }
  void freeze() const {
    ::kill(pid_, SIGSTOP);
    wait_until_frozen();
  }
  void wait_until_frozen() const {
    siginfo_t event{};
    check(waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT), "wait for a child");
    if (event.si_code != CLD_STOPPED) throw std::runtime_error("the child has ended");
  }

 private:
  pid_t pid_ = 0;
};

/// A real etcd. It has a loopback address of this process's own, so its ports are free and stay the same.
class EtcdCluster {
 public:
  /// `tls` holds ca.pem, member.pem and member.key, if clients must use TLS and show a certificate.
  explicit EtcdCluster(std::size_t size = 1, const Scratch* tls = nullptr) : members_(size), tls_(tls) {}

  static std::string host() {
    return fmt::format("127.{}.{}.{}", 64 + (getpid() >> 16), getpid() >> 8 & 255, getpid() & 255);
  }
  static std::string address(std::size_t member) { return fmt::format("{}:{}", host(), 23790 + member); }

  [[nodiscard]] std::string url() const {
    std::string url = tls_ != nullptr ? "etcds://" : "etcd://";
    for (std::size_t member = 0; member < members_.size(); ++member) url += (member > 0 ? "," : "") + address(member);
    return url;
  }

  /// Starts all members with no data, and waits until each answers.
  void start(const std::string& url_settings = {}) {
    stop();
    for (std::size_t member = 0; member < members_.size(); ++member) {
      std::filesystem::remove_all(data_ / std::to_string(member));
      members_[member].emplace(command(member), data_ / "log");
    }
    for (std::size_t member = 0; member < members_.size(); ++member) {
      const auto one = registry::open((tls_ != nullptr ? "etcds://" : "etcd://") + address(member) + url_settings);
      std::string why;
      if (!eventually([&] { return answers(*one, why); })) {
        throw std::runtime_error("etcd (package etcd-server) didn't start: " + why + "\n" + read_file(data_ / "log"));
      }
    }
  }

  void stop() {
    for (auto& member : members_) member.reset();
  }

  Child& member(std::size_t index) { return *members_[index]; }

  /// Runs etcd's own client against the first member, and returns what it printed.
  std::string etcdctl(std::vector<std::string> words) {
    words.insert(words.begin(), {"etcdctl", "--endpoints", address(0)});
    std::filesystem::remove(data_ / "printed");
    EXPECT_EQ(Child(words, data_ / "printed").wait(), 0) << read_file(data_ / "printed");
    return read_file(data_ / "printed");
  }

 private:
  static bool answers(registry::Registry& registry, std::string& why) {
    try {
      registry.list("");
      return true;
    } catch (const Error& error) {
      why = error.what();
      return false;
    }
  }

  static std::string peer(std::size_t member) { return fmt::format("http://{}:{}", host(), 23800 + member); }

  [[nodiscard]] std::vector<std::string> command(std::size_t member) const {
    std::string cluster;
    for (std::size_t other = 0; other < members_.size(); ++other) {
      cluster += fmt::format("{}m{}={}", other > 0 ? "," : "", other, peer(other));
    }
    const std::string clients = (tls_ != nullptr ? "https://" : "http://") + address(member);
    std::vector<std::string> words{"etcd",
                                   fmt::format("--name=m{}", member),
                                   "--data-dir=" + data_ / std::to_string(member),
                                   "--listen-client-urls=" + clients,
                                   "--advertise-client-urls=" + clients,
                                   "--listen-peer-urls=" + peer(member),
                                   "--initial-advertise-peer-urls=" + peer(member),
                                   "--initial-cluster=" + cluster,
                                   "--unsafe-no-fsync"};
    if (tls_ != nullptr) {
      words.insert(words.end(), {"--client-cert-auth", "--trusted-ca-file=" + *tls_ / "ca.pem",
                                 "--cert-file=" + *tls_ / "member.pem", "--key-file=" + *tls_ / "member.key"});
    }
    return words;
  }

  Scratch data_;
  std::vector<std::optional<Child>> members_;
  const Scratch* tls_;
};

}  // namespace longarm::stage
