// A rank or a reader in a process of its own, for tests to freeze and kill.
//
//   weights_node REGISTRY rank RANK GENERATION RUN   one of two ranks; the call `step` publishes the version in its
//   args weights_node REGISTRY reader PART                prints "loaded GENERATION VERSION" for each, or "MIXTURE"
//
//   weights_node REGISTRY subscriber PART            the same, with a WeightsSubscriber
//
// Every element depends on the trainer's generation, the version and its own place, so a reader can check them all.

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <longarm/weights.hpp>

namespace {

using namespace longarm;

constexpr std::uint64_t side = 128;
/// With this period the elements take turns to change, so that there are patches.
constexpr std::uint64_t sparse_period = 97;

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
      const std::uint64_t phase = period == sparse_period ? place : 0;
      made[i] = generation << 48U | period << 40U | (version + phase) / period << 20U | place;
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
  Matrix sparse("sparse", sparse_period, rows.start, rows.shape);
  const auto step = [&](Call call) {
    const std::uint64_t version = std::stoull(std::string(call.args().text()));
    rows.values = rows.contents(generation, version);
    columns.values = columns.contents(generation, version);
    sparse.values = sparse.contents(generation, version);
    publisher.publish(std::vector{rows.as<ConstTensor>(), columns.as<ConstTensor>(), sparse.as<ConstTensor>()},
                      {.version = version, .metadata = {{"generation", std::to_string(generation)}}});
    call.reply();
  };
  server.handle("step", step, {.blocking = true});
  server.start();
  while (true) pause();
}

/// Part 0 is all, by shared memory; 1 is some rows; 2 is some columns.
Matrix part_of(const std::string& name, std::uint64_t period, int part) {
  return {name, period, {part == 1 ? 30U : 0U, part == 2 ? 50U : 0U}, {part == 1 ? 70 : side, part == 2 ? 20 : side}};
}

Client client_for(const std::string& registry, int part) {
  return Client({.transport = part == 0 ? Transport::local : Transport::tcp, .timeout = 5s, .registry = registry});
}

/// It looks at the tensors when nothing has arrived, too.
void run_subscriber(const std::string& registry, int part) {
  std::array matrices{part_of("rows", 1, part), part_of("columns", 3, part), part_of("sparse", sparse_period, part)};
  const WeightsSubscriber subscriber(
      client_for(registry, part), "@trainer/policy",
      std::vector{matrices[0].as<Tensor>(), matrices[1].as<Tensor>(), matrices[2].as<Tensor>()});
  for (std::uint64_t held = 0;;) {
    const std::optional<WeightsVersion> applied = subscriber.wait(100ms) ? subscriber.apply() : std::nullopt;
    if (applied) held = applied->number();
    const std::uint64_t generation = matrices[0].values[0] >> 48U;
    const auto is_pure = [&](const Matrix& matrix) { return matrix.values == matrix.contents(generation, held); };
    if (held != 0 && !std::ranges::all_of(matrices, is_pure)) std::cout << "MIXTURE " << held << std::endl;
    if (applied) std::cout << "loaded " << generation << ' ' << held << std::endl;
  }
}

void run_reader(const std::string& registry, int part) {
  Matrix rows = part_of("rows", 1, part);
  Matrix columns = part_of("columns", 3, part);
  const Client client = client_for(registry, part);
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
  if (args.at(1) == "subscriber") run_subscriber(args[0], std::stoi(args.at(2)));
  run_reader(args[0], std::stoi(args.at(2)));
} catch (const std::exception& error) {
  std::cerr << "UNEXPECTED: " << error.what() << '\n';
  return 1;
}
