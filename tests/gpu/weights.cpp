#include <longarm/weights.hpp>
#include <numeric>

#include "gpu/gpu_scene.hpp"

namespace longarm::test {
namespace {

LONGARM_GPU_SCENES(GpuWeights, {Medium::tcp, Medium::local});

constexpr std::uint64_t rows = 96;
constexpr std::uint64_t columns = 256;

std::vector<float> values_of(ConstBytes bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  copy_bytes(values, bytes);
  return values;
}

TEST_P(GpuWeights, ColumnShardsOnAGpuAreLoadedInAnyLayout) {
  std::vector<float> whole(rows * columns);
  std::iota(whole.begin(), whole.end(), 0.0F);
  const Bytes source = gpu_memory(whole.size() * sizeof(float));
  copy_bytes(source, whole);
  std::vector<WeightsPublisher> ranks;
  for (unsigned rank = 0; rank < 2; ++rank) {
    const std::array shard{ConstTensor{.name = "w",
                                       .dtype = "F32",
                                       .shape = {rows, columns / 2},
                                       .bytes = source.subspan(rank * columns * 2, source.size() - columns * 2),
                                       .strides = {columns * 4, 4},
                                       .start = {0, rank * columns / 2},
                                       .whole = {rows, columns}},
                           ConstTensor{.name = "flat", .dtype = "F32", .shape = {rows * columns}, .bytes = source}};
    ranks.emplace_back(server(), "policy", PublisherOptions{.rank = rank, .world_size = 2, .run = "run"})
        .publish(shard);
  }
  const Weights weights(client(), address() + "/policy");
  const auto load = [&](Tensor target) {
    target.dtype = "F32";
    target.bytes = gpu_memory(target.bytes.size());
    weights.load_into(std::span(&target, 1));
    return values_of(target.bytes);
  };

  EXPECT_EQ(load({.name = "flat", .shape = {rows * columns}, .bytes = source}), whole);
  EXPECT_EQ(load({.name = "w", .shape = {rows, columns}, .bytes = source}), whole);
  const auto transposed = load({.name = "w", .shape = {rows, columns}, .bytes = source, .strides = {4, rows * 4}});
  const auto every_other = load({.name = "w",
                                 .shape = {rows, columns / 2},
                                 .bytes = source.first(source.size() / 2),
                                 .start = {0, 1},
                                 .step = {1, 2}});
  const auto with_gaps =
      load({.name = "w", .shape = {rows, 2}, .bytes = source.first(rows * 16), .strides = {16, 4}, .start = {0, 0}});
  EXPECT_EQ(std::vector(with_gaps.begin() + 4, with_gaps.begin() + 8),
            (std::vector<float>{columns, columns + 1, 0, 0}));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    ASSERT_EQ(transposed[at % columns * rows + at / columns], whole[at]);
    ASSERT_EQ(every_other[at / 2], whole[at | 1U]);
  }
}

TEST_P(GpuWeights, AreCastAndPatchedIntoInterleavedViews) {
  std::vector<double> trained(rows * columns);
  const Bytes source = gpu_memory(trained.size() * sizeof(double));
  WeightsPublisher publisher(server(), "policy", {.dtype = "F16"});
  const Bytes fused = gpu_memory(trained.size() * sizeof(float));
  std::vector<Tensor> halves;
  for (const std::uint64_t first : {std::uint64_t{0}, columns / 2}) {
    halves.push_back({.name = "w",
                      .dtype = "F32",
                      .shape = {rows, columns / 2},
                      .bytes = fused.subspan(first * 4, fused.size() - columns * 2),
                      .strides = {columns * 4, 4},
                      .start = {0, first}});
  }
  const WeightsSubscriber subscriber(client(), address() + "/policy", halves, {.convert = true});
  for (std::size_t step = 1; step <= 3; ++step) {
    for (std::size_t at = step; at < trained.size(); at += 100) trained[at] = static_cast<double>(at % 1000 + step);
    copy_bytes(source, trained);
    publisher.publish(std::array{ConstTensor{"w", "F64", {rows, columns}, source}});
    ASSERT_TRUE(subscriber.wait(60s));
    EXPECT_EQ(subscriber.apply().value().number(), step);
    EXPECT_EQ(values_of(fused), std::vector<float>(trained.begin(), trained.end()));
  }
  EXPECT_EQ(connection().open_folder("policy@3").regions().size(), 3U) << "one is the patch";

  clear(fused);
  Weights(client(), address() + "/policy").load_into(halves, {.convert = true});
  EXPECT_EQ(values_of(fused), std::vector<float>(trained.begin(), trained.end()));
}

}  // namespace
}  // namespace longarm::test
