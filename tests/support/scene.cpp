#include "support/scene.hpp"

#include "base/settings.hpp"

namespace longarm::test {

std::string device_address() { return environment("LONGARM_TEST_ADDRESS"); }

std::vector<Medium> media(std::vector<Medium> wanted) {
  if (!device_address().empty()) return {Medium::device};
  return wanted;
}

std::ostream& operator<<(std::ostream& out, Medium medium) {
  constexpr std::array names{"tcp", "local", "rich_card", "poor_card", "device"};
  return out << names.at(static_cast<std::size_t>(medium));
}

std::string medium_name(const testing::TestParamInfo<Medium>& info) { return testing::PrintToString(info.param); }

Server::Handler ParkedCalls::handler() {
  return [this](Call call) {
    const std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
  };
}

std::size_t ParkedCalls::size() const {
  const std::lock_guard lock(mutex_);
  return calls_.size();
}

Call ParkedCalls::take(const Client& client) {
  if (!eventually(client, [&] { return size() > 0; })) throw std::runtime_error("no call reached the handler");
  const std::lock_guard lock(mutex_);
  Call call = std::move(calls_.front());
  calls_.pop_front();
  return call;
}

Scene::Scene() {
  if (GetParam() == Medium::rich_card) strict.emplace(std::vector{CardModel::rich()});
  if (GetParam() == Medium::poor_card) strict.emplace(std::vector{CardModel::poor()});
  const std::string host = GetParam() == Medium::device ? device_address() : strict ? "127.0.0.1" : own_loopback();
  server_options.listen = {HostAndPort::parse(host).numeric().value().with_port(0).to_string()};
  server_options.allow_anyone = true;
  server_options.transport = is_local() ? Transport::automatic : carrier();
  server_options.threads = 2;
  server_options.max_clients = 24;
  client_options.transport = is_local() ? Transport::local : carrier();
  client_options.timeout = 15s;
  const std::string streams = environment("LONGARM_TEST_STREAMS");
  client_options.streams = streams.empty() ? 1 : std::stoul(streams);
  client_options.all_links = false;
  const std::string gpu = environment("LONGARM_TEST_GPU");
  memory_on_gpu_ = gpu == "memory" || gpu == "both";
  regions_on_gpu_ = gpu == "regions" || gpu == "both";
  if (const std::string threads = environment("LONGARM_TEST_THREADS"); !threads.empty()) {
    client_options.shared = true;
    bystanders_server_ = server_options;
    bystanders_server_.threads = 1;
    bystander_count_ = static_cast<unsigned>(std::stoul(threads)) - 1;
  }
}

Transport Scene::carrier() { return GetParam() == Medium::tcp || is_local() ? Transport::tcp : Transport::rdma; }

Server& Scene::server() {
  if (!server_) {
    server_.emplace(server_options);
    server_->handle("park", parked.handler());
    server_->start();
    address_ = server_->addresses().at(0);
  }
  return *server_;
}

const std::string& Scene::address() {
  server();
  return address_;
}

const Client& Scene::client() {
  if (!client_) {
    client_.emplace(client_options);
    bystanders_server_.token = client_options.token;
    if (bystander_count_ > 0) bystanders_.emplace(*client_, bystanders_server_, bystander_count_);
  }
  return *client_;
}

const Connection& Scene::connection() {
  if (!connection_) connection_ = client().connect(address());
  return *connection_;
}

void Scene::restart_server() {
  server_options.listen = {address()};
  server_.reset();
  server();
}

Region Scene::create_region(std::uint64_t size, Access access) const {
  return regions_on_gpu_ ? Region::create_on_gpu(0, size, access) : Region::create(size, access);
}

Region Scene::publish_pattern(std::string_view name, std::uint64_t size, Access access) {
  Region region = create_region(size, access);
  fill_pattern(region.bytes());
  server().publish(name, region);
  return region;
}

Region Scene::publish_zeros(std::string_view name, std::uint64_t size) {
  Region region = create_region(size, Access::read_write);
  server().publish(name, region);
  return region;
}

Bytes Scene::memory(std::size_t size, bool pinned) {
  if (memory_on_gpu_ && size > 0) {
    const Region& region = on_gpu_.emplace_back(Region::create_on_gpu(gpus().back().number, size));
    const Bytes bytes = on_gpu(gpu_address(region.bytes()), size);
    return pinned ? pinned_.emplace_back(client().pin(bytes)).bytes() : bytes;
  }
  if (pinned) return pinned_.emplace_back(client().allocate(size)).bytes();
  return plain_.emplace_back(size);
}

}  // namespace longarm::test
