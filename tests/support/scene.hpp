#pragma once
// A fixture that runs a test once on each way that bytes can travel.

#include <deque>
#include <mutex>

#include "support/bystanders.hpp"
#include "support/checks.hpp"
#include "support/strict_fabric.hpp"

namespace longarm::test {

enum class Medium { tcp, local, rich_card, poor_card, device };

std::ostream& operator<<(std::ostream& out, Medium medium);

/// The address of the real RDMA device to test: LONGARM_TEST_ADDRESS, which is usually empty.
std::string device_address();
/// `wanted`, or only `device` if there is one to test.
std::vector<Medium> media(std::vector<Medium> wanted = {Medium::tcp, Medium::local, Medium::rich_card,
                                                        Medium::poor_card});
std::string medium_name(const testing::TestParamInfo<Medium>& info);

#define LONGARM_SCENES(Suite, ...) \
  using Suite = Scene;             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(__VA_ARGS__), medium_name)

/// Calls that a handler has left for the test to answer.
class ParkedCalls {
 public:
  [[nodiscard]] Server::Handler handler();
  [[nodiscard]] std::size_t size() const;
  /// Runs `client` until there is one, and takes the oldest. Throws if none comes.
  Call take(const Client& client);

 private:
  mutable std::mutex mutex_;
  std::deque<Call> calls_;
};

/// The server, the client and the connection are each made at first use, from the options as they are then.
/// The server has the method `park`, whose calls go to `parked`.
///
/// With LONGARM_TEST_THREADS=N, the client is shared, and N - 1 more threads use it throughout the test.
/// With LONGARM_TEST_STREAMS=N, large transfers on `tcp` are shared among N connections.
/// With LONGARM_TEST_GPU set to `memory`, `regions` or `both`, what the scene makes of those lies on a GPU.
class Scene : public testing::TestWithParam<Medium> {
 protected:
  Scene();

  Server& server();
  const std::string& address();
  const Client& client();
  const Connection& connection();
  /// For a test that counts what the client or the fabric does, or on which thread: no other thread uses the client.
  void alone() { bystander_count_ = 0; }
  /// For a test of what is particular to host memory, such as atomics: nothing that the scene makes is on a GPU.
  void only_host_memory() { memory_on_gpu_ = regions_on_gpu_ = false; }
  /// Stops the server, and starts an empty one at its address.
  void restart_server();

  /// Publishes a region that holds the pattern, or one of zeros.
  Region publish_pattern(std::string_view name, std::uint64_t size, Access access = Access::read);
  Region publish_zeros(std::string_view name, std::uint64_t size);

  /// Zeroed memory that lasts as long as the test.
  Bytes memory(std::size_t size, bool pinned);

  [[nodiscard]] static bool is_local() { return GetParam() == Medium::local; }
  /// `rdma` or `tcp`: what carries the connection itself.
  [[nodiscard]] static Transport carrier();

  std::optional<StrictFabric> strict;  // First, so that it sees all else go.
  ServerOptions server_options;
  ClientOptions client_options;
  ParkedCalls parked;

 private:
  [[nodiscard]] Region create_region(std::uint64_t size, Access access) const;

  bool memory_on_gpu_ = false;
  bool regions_on_gpu_ = false;
  std::vector<Region> on_gpu_;
  std::vector<std::vector<std::byte>> plain_;
  std::vector<Buffer> pinned_;
  std::optional<Server> server_;
  std::string address_;
  std::optional<Client> client_;
  std::optional<Connection> connection_;
  ServerOptions bystanders_server_;
  unsigned bystander_count_ = 0;
  std::optional<Bystanders> bystanders_;
};

}  // namespace longarm::test
