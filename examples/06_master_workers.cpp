// A master scatters numbers over its workers, which square them, and gathers the results. They may start in any
// order, and nobody is told an address: workers register under the job's name once they are ready.
//
//   06_master_workers worker JOB LISTEN
//   06_master_workers master JOB WORKERS

#include <future>
#include <iostream>
#include <longarm/longarm.hpp>
#include <numeric>
#include <thread>

using namespace longarm;

namespace {

std::span<std::uint64_t> numbers_in(const Buffer& buffer) {
  return {reinterpret_cast<std::uint64_t*>(buffer.data()), buffer.size() / sizeof(std::uint64_t)};
}

void run_worker(const std::string& job, const std::string& listen) {
  // A handler must not block, so it hands its call to this thread, which answers later.
  std::promise<Call> order;
  Server server({.listen = {listen}, .name = job + ".workers", .threads = 1, .max_clients = 8});
  server.handle("square", [&](Call call) { order.set_value(std::move(call)); });
  server.start();

  std::future<Call> arrival = order.get_future();
  if (arrival.wait_for(5min) != std::future_status::ready) throw std::runtime_error("no work came in 5 minutes");
  Call call = arrival.get();
  const Buffer slice = call.input();
  for (std::uint64_t& number : numbers_in(slice)) number *= number;
  call.reply({}, slice);

  // The answer is sent after reply() returns, so stay until the master has left.
  while (!server.status().clients.empty()) std::this_thread::sleep_for(50ms);
}

void run_master(const std::string& job, std::size_t count) {
  const Client client({.timeout = 5min});
  std::vector<Operation<Connection>> connecting;
  for (const ServiceInfo& worker : client.services(job + ".workers", {.wait_for = count})) {
    connecting.push_back(client.async_connect(worker));
  }

  constexpr std::size_t slice_size = 64_KiB;
  const Buffer input = client.allocate(connecting.size() * slice_size);
  const Buffer output = client.allocate(input.size());
  const std::span numbers = numbers_in(input);
  std::iota(numbers.begin(), numbers.end(), std::uint64_t{0});

  std::vector<Connection> workers;
  std::vector<Operation<Reply>> calls;
  for (Operation<Connection>& connection : connecting) {
    const std::size_t offset = workers.size() * slice_size;
    workers.push_back(connection.wait());
    calls.push_back(workers.back().async_call(
        "square", {}, {.input = input.slice(offset, slice_size), .output = output.slice(offset, slice_size)}));
  }
  wait_all(calls);

  const std::span squares = numbers_in(output);
  std::cout << workers.size() << " workers: the squares below " << squares.size() << " add up to "
            << std::accumulate(squares.begin(), squares.end(), std::uint64_t{0}) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 3 && args[0] == "worker") {
    run_worker(args[1], args[2]);
  } else if (args.size() == 3 && args[0] == "master") {
    run_master(args[1], std::stoul(args[2]));
  } else {
    std::cerr << "usage: 06_master_workers worker JOB LISTEN | master JOB WORKERS\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
