// A rank or a reader in a process of its own, for tests to freeze and kill.
//
//   weights_node REGISTRY rank RANK GENERATION RUN   one of two ranks; the call `step` publishes the version in its
//   args weights_node REGISTRY reader PART                prints "loaded GENERATION VERSION" for each, or "MIXTURE"
//
// Every element depends on the trainer's generation, the version and its own place, so a reader can check them all.

#include <unistd.h>

#include <iostream>
#include <longarm/weights.hpp>

namespace {

using namespace longarm;

constexpr std::uint64_t side = 128;

struct Matrix {
  Matrix(std::string its_name, std::uint64_t its_period, Shape its_start, Shape its_shape)
      : name(std::move(its_name)),
        period(its_period),
        start(std::move(its_start)),
        shape(std::move(its_shape)),
        values(shape[0] * shape[1]) {}

  [[nodiscard]] std::vector<std::uint64_t> contents(std::uint64_t generation, std::uint64_t version) const {
    std::vector<std::uint64_t> made(values.size());
    for (std::uint64_t i = 0; i < made.size(); ++i) {
      const std::uint64_t place = (start[0] + i / shape[1]) * side + start[1] + i % shape[1];
      made[i] = generation << 48U | period << 40U | version / period << 20U | place;
    }
    return made;
  }

  template <class AnyTensor>
  AnyTensor as() {
    return {.name = name, .dtype = "U64", .shape = shape, .bytes = values, .start = start, .whole = {side, side}};
  }

  std::string name;
  std::uint64_t period;  ///< It changes once in this many versions.
  Shape start;
  Shape shape;
  std::vector<std::uint64_t> values;
};

void run_rank(const std::string& registry, unsigned rank, std::uint64_t generation, const std::string& run) {
  Server server({.listen = {"127.0.0.1:0"}, .name = "trainer", .registry = registry, .threads = 1, .max_clients = 32});
  WeightsPublisher publisher(server, "policy", {.rank = rank, .world_size = 2, .run = run});
  Matrix rows("rows", 1, {rank * side / 2, 0}, {side / 2, side});
  Matrix columns("columns", 3, {0, rank * side / 2}, {side, side / 2});
  const auto step = [&](Call call) {
    const std::uint64_t version = std::stoull(std::string(call.args().text()));
    rows.values = rows.contents(generation, version);
    columns.values = columns.contents(generation, version);
    publisher.publish(std::vector{rows.as<ConstTensor>(), columns.as<ConstTensor>()},
                      {.version = version, .metadata = {{"generation", std::to_string(generation)}}});
    call.reply();
  };
  server.handle("step", step, {.blocking = true});
  server.start();
  while (true) pause();
}

/// Part 0 is all, by shared memory; 1 is some rows; 2 is some columns.
void run_reader(const std::string& registry, int part) {
  const Shape start{part == 1 ? 30U : 0U, part == 2 ? 50U : 0U};
  const Shape shape{part == 1 ? 70 : side, part == 2 ? 20 : side};
  Matrix rows("rows", 1, start, shape);
  Matrix columns("columns", 3, start, shape);
  const Client client(
      {.transport = part == 0 ? Transport::local : Transport::tcp, .timeout = 5s, .registry = registry});
  WeightsFollower follower(client, "@trainer/policy");
  WeightsVersion held;
  while (true) {
    try {
      const Weights weights = follower.next();
      weights.load_into(std::vector{rows.as<Tensor>(), columns.as<Tensor>()}, {.changed_since = held});
      held = weights.version();
      const std::uint64_t generation = std::stoull(weights.metadata().at("generation"));
      const bool pure = rows.values == rows.contents(generation, held.number()) &&
                        columns.values == columns.contents(generation, held.number());
      std::cout << (pure ? "loaded " : "MIXTURE ") << generation << ' ' << held.number() << std::endl;
    } catch (const Error& error) {
      const Errc code = error.errc();
      const bool expected =
          code == Errc::stale || code == Errc::timed_out || code == Errc::connection_lost || code == Errc::unreachable;
      std::cout << (expected ? "failed: " : "UNEXPECTED: ") << error.what() << std::endl;
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(1) == "rank") run_rank(args[0], std::stoi(args.at(2)), std::stoull(args.at(3)), args.at(4));
  run_reader(args[0], std::stoi(args.at(2)));
} catch (const std::exception& error) {
  std::cerr << "UNEXPECTED: " << error.what() << '\n';
  return 1;
}
