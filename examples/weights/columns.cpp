// Publishes three versions of a matrix, and keeps two of its columns up with them.

#include <iostream>
#include <longarm/weights.hpp>
#include <numeric>

int main() {
  longarm::Server server({.listen = {"127.0.0.1:0"}});
  server.start();
  const longarm::Client client;

  longarm::WeightsPublisher publisher(server, "policy");
  std::vector<float> matrix(4 * 8);
  const std::vector<longarm::ConstTensor> model{{.name = "w", .dtype = "F32", .shape = {4, 8}, .bytes = matrix}};

  std::vector<float> columns(4 * 2);
  const std::vector<longarm::Tensor> part{
      {.name = "w", .dtype = "F32", .shape = {4, 2}, .bytes = columns, .start = {0, 6}}};
  const longarm::WeightsSubscriber updates(client, server.addresses().front() + "/policy", part);

  for (const float first : {100.0F, 200.0F, 300.0F}) {
    std::iota(matrix.begin(), matrix.end(), first);
    publisher.publish(model);

    if (!updates.wait(std::chrono::seconds(30))) return 1;
    if (const auto version = updates.apply())
      std::cout << "version " << version->number() << " ends in " << columns.back() << '\n';
  }
}
