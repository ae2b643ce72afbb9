#include "support/bystanders.hpp"

namespace longarm::test {
namespace {

constexpr std::size_t bystander_share = 2_KiB;

}  // namespace

Bystanders::Bystanders(const Client& client, const ServerOptions& options, unsigned count) : server_(options) {
  server_.publish("shares", Region::create(count * bystander_share));
  server_.start();
  const Connection connection = client.connect(server_.addresses().at(0));
  const RemoteRegion region = connection.open("shares");
  for (unsigned index = 0; index < count; ++index)
    threads_.emplace_back([=, this] { work(connection, region, index); });
}

Bystanders::~Bystanders() {
  stopping_ = true;
  for (std::thread& thread : threads_) thread.join();
}

void Bystanders::work(const Connection& connection, const RemoteRegion& region, unsigned index) const {
  std::uint64_t round = 0;
  do {
    const std::vector<std::byte> sent = pattern(bystander_share, index + ++round);
    std::vector<std::byte> read(sent.size());
    std::vector<std::byte> echoed(sent.size());
    const std::optional<Error> error = error_of([&] {
      Operation<Reply> echo = connection.async_call("echo", {}, {.input = sent, .output = echoed});
      region.write(index * bystander_share, sent);
      region.read(index * bystander_share, read);
      echo.wait();
    });
    ASSERT_FALSE(error) << "a bystander: " << error->what();
    ASSERT_TRUE(read == sent && echoed == sent) << "a bystander got wrong bytes";
    std::this_thread::sleep_for(20ms);
  } while (!stopping_);
}

}  // namespace longarm::test
