#pragma once
// Servers and clients in processes of their own, which a test can freeze, kill and measure.

#include <longarm/longarm.hpp>

#include "base/descriptor.hpp"

namespace longarm::test {

/// The size of both regions of a `Child::server`.
inline constexpr std::uint64_t child_region_size = 4_MiB;

/// For `main`: runs the tests, or else the part that a `Child` was started to play.
int run_tests_or_child(int argc, char** argv);

std::uint64_t private_memory(pid_t process);
std::uint64_t open_descriptors(pid_t process);
std::chrono::nanoseconds processor_time(pid_t process);

/// This program, run again. It is killed with its owner, and ends by itself if this process does.
class Child {
 public:
  /// Serves `data`, which holds the pattern from position `generation`, and `scratch`, which is writable.
  /// Its method `park` never answers.
  static Child server(const std::string& listen, Transport transport, std::uint64_t generation = 0,
                      const std::string& token = {}, unsigned max_clients = 24);
  /// Reads, writes and calls such a server until it fails. It says "working" after the first round.
  static Child busy_client(const std::string& address, Transport transport, const std::string& token = {});
  /// Makes `count` connections at once, opens `data` on each, says "connected", and then does nothing.
  static Child crowd(const std::string& address, Transport transport, unsigned count);

  Child(Child&& other) noexcept;
  Child& operator=(Child&& other) noexcept;
  ~Child() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// A server's address.
  [[nodiscard]] const std::string& address() const { return address_; }
  /// The next line that it says. Throws if it ends, or says nothing for a minute.
  [[nodiscard]] std::string hear() const;

  // Each returns when it has taken effect.
  void freeze() const;
  void thaw() const;
  void kill();

 private:
  explicit Child(std::vector<std::string> arguments);

  pid_t pid_ = 0;
  Descriptor line_;
  std::string address_;
};

}  // namespace longarm::test
