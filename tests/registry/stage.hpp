#pragma once
// What the tests of names and replicas set up: folders, child processes and etcd.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "registry/registry.hpp"
#include "support/checks.hpp"
#include "support/program.hpp"

namespace longarm::stage {

using test::eventually;
using test::fails;
using test::Program;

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
  std::string path_ = std::filesystem::temp_directory_path() / "longarm-test-XXXXXX";
};

/// A real etcd. It has a loopback address of this process's own, so its ports are free and stay the same.
class EtcdCluster {
 public:
  /// `tls` holds ca.pem, member.pem and member.key, if clients must use TLS and show a certificate.
  explicit EtcdCluster(std::size_t size = 1, const Scratch* tls = nullptr) : members_(size), tls_(tls) {}

  static std::string address(std::size_t member) { return fmt::format("{}:{}", test::own_loopback(), 23790 + member); }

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

  /// More flags for the next `start`.
  std::vector<std::string> flags;
  /// Starts the first member, whatever it then answers, and returns the first refusal that has a status.
  std::string start_and_be_refused(const std::string& url_settings = {}) {
    members_[0].emplace(command(0), data_ / "log");
    std::string why;
    const auto one = registry::open(url() + url_settings);
    eventually([&] { return !answers(*one, why) && why.find("HTTP status") != std::string::npos; });
    return why;
  }

  Program& member(std::size_t index) { return *members_[index]; }

  /// Runs etcd's own client against the first member, and returns what it printed.
  std::string etcdctl(std::vector<std::string> words) {
    words.insert(words.begin(), {"etcdctl", "--endpoints", address(0)});
    std::filesystem::remove(data_ / "printed");
    EXPECT_EQ(Program(words, data_ / "printed").wait(), 0) << read_file(data_ / "printed");
    return read_file(data_ / "printed");
  }

 private:
  static bool answers(registry::Registry& registry, std::string& why) {
    try {
      registry.list("", false);
      return true;
    } catch (const Error& error) {
      why = error.what();
      return false;
    }
  }

  static std::string peer(std::size_t member) {
    return fmt::format("http://{}:{}", test::own_loopback(), 23800 + member);
  }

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
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }

  Scratch data_;
  std::vector<std::optional<Program>> members_;
  const Scratch* tls_;
};

}  // namespace longarm::stage
