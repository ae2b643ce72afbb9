// Checkpoints and versions from one server, on every way that bytes can travel.

#include "support/scene.hpp"
#include "weights/samples.hpp"

namespace longarm::weights {
namespace {

using test::media;
using test::Medium;
using test::medium_name;
using test::Scene;

LONGARM_SCENES(Checkpoints, media({Medium::tcp, Medium::local, Medium::poor_card}));
LONGARM_SCENES(Versions, media({Medium::tcp, Medium::local, Medium::poor_card}));

std::vector<Sample> small_model(std::uint64_t seed) {
  return {Sample::random("matrix", "BF16", {40, 1200}, seed), Sample::random("bias", "F32", {77}, seed + 100),
          Sample::random("steps", "I64", {}, seed + 200), Sample::random("empty", "F16", {3, 0}, 0),
          Sample::random("packed", "F4", {2, 3}, seed + 300)};
}

TEST_P(Checkpoints, AFileGivesItsTensorsAndTheirSlices) {
  const std::vector<Sample> model = small_model(1);
  server().publish("m", region_of(file_of(model)));
  const Weights weights(client(), address() + "/m");
  EXPECT_EQ(weights.tensors().size(), model.size());
  EXPECT_EQ(weights.tensor("matrix").size, 96'000U);
  EXPECT_EQ(weights.metadata().at("format"), "pt");
  EXPECT_EQ(weights.version().number(), 0U);
  EXPECT_EQ(weights.transport(), is_local() ? Transport::local : carrier());
  EXPECT_TRUE(loads(weights, model));
  EXPECT_TRUE(loads(weights, {model[0].columns(300, 600), model[0].columns(7, 1), model[0].columns(1200, 0)}));
  weights.close();
  EXPECT_TRUE(fails(Errc::closed, [&] { (void)loads(weights, model); }));
}

TEST_P(Checkpoints, TargetsMayShareMemoryOnlyIfTheirSourcesAgree) {
  const Sample a = Sample::random("a", "U8", {4, 8}, 1);
  const Sample same = Sample::random("same", "U8", {4, 8}, 1);
  Sample other = Sample::random("other", "U8", {4, 8}, 1);
  other.bytes.back() ^= 1;
  server().publish("m", region_of(file_of({a, other, same})));
  const Weights weights(client(), address() + "/m");
  std::string memory(64, '\0');
  const auto at = [&](const char* name, std::size_t offset, std::uint64_t row_stride = 8) {
    return Tensor{.name = name,
                  .dtype = "U8",
                  .shape = {4, 8},
                  .bytes = Bytes(memory).subspan(offset, 3 * row_stride + 8),
                  .strides = {row_stride, 1}};
  };
  const auto load_both = [&](const Tensor& one, const Tensor& two) { weights.load_into(std::array{one, two}); };
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { load_both(at("a", 0), at("other", 0)); }, {"'a'", "'other'"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { load_both(at("a", 0), at("same", 31)); }, {"'a'", "'same'"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { load_both(at("a", 0, 7), at("same", 32)); }, {"'a'"}));
  EXPECT_EQ(memory, std::string(64, '\0'));

  load_both(at("a", 0), at("same", 0));
  EXPECT_EQ(memory.substr(0, 32), a.bytes);
  load_both(at("a", 0, 16), at("other", 8, 16));  // Columns of one matrix.
  EXPECT_EQ(memory.substr(48), a.bytes.substr(24) + other.bytes.substr(24));
}

TEST_P(Checkpoints, AnIndexSaysWhichFilesCount) {
  const std::vector<Sample> model = small_model(1);
  const std::vector<Sample> other = small_model(2);
  std::vector<Sample> many;  // Their header is longer than the first read.
  many.reserve(601);
  for (unsigned i = 0; i < 600; ++i) many.push_back(Sample::random("layer." + std::to_string(i), "U8", {3}, i));
  many.push_back(model[1]);
  std::map<std::string, Region> files{
      {"model.safetensors.index.json",
       region_of(R"({"weight_map":{"matrix":"a.safetensors","bias":"b.safetensors"}})")},
      {"a.safetensors", region_of(file_of({model[0], other[1]}))},
      {"b.safetensors", region_of(file_of(many))},
      {"consolidated.safetensors", region_of(file_of(other))},
      {"draft/model.safetensors", region_of(file_of(other))}};
  server().publish_folder("m", files);
  for (const char* name : {"/m", "/m/", "/m/model.safetensors.index.json"}) {
    const Weights weights(client(), address() + name);
    EXPECT_EQ(weights.tensors().size(), 602U);
    EXPECT_TRUE(loads(weights, {model[0], model[1], many[599]}));
  }
  EXPECT_TRUE(loads(Weights(client(), address() + "/m/draft"), other));

  files.erase("b.safetensors");
  server().publish_folder("m", files);
  EXPECT_TRUE(fails(Errc::not_found, [&] { Weights(client(), address() + "/m"); }, {"b.safetensors"}));
  server().publish_folder("m",
                          {{"a.safetensors", files.at("a.safetensors")}, {"c.safetensors", files.at("a.safetensors")}});
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { Weights(client(), address() + "/m"); }, {"in both"}));
}

TEST_P(Checkpoints, AWrongTensorIsNamedBeforeAnyByteMoves) {
  const std::vector<Sample> model = small_model(1);
  server().publish("m", region_of(file_of(model)));
  const Weights weights(client(), address() + "/m");
  const auto refused = [&](Errc code, const Sample& wrong, std::initializer_list<std::string_view> words) {
    std::vector<Sample> targets{model[0].zeroed(), wrong};
    auto result = fails(
        code, [&] { load(weights, targets); }, words);
    return result ? test::is_zero(targets[0].bytes) : result;
  };
  EXPECT_TRUE(refused(Errc::not_found, Sample::random("model.bias", "F32", {77}, 0), {"'model.bias'", "'bias'"}));
  EXPECT_TRUE(refused(Errc::invalid_argument, Sample::random("bias", "I32", {77}, 0), {"'bias'", "F32", "I32"}));
  EXPECT_TRUE(refused(Errc::invalid_argument, Sample::random("bias", "F32", {76}, 0), {"'bias'", "[77]", "[76]"}));
  EXPECT_TRUE(refused(Errc::invalid_argument, {"bias", "F32", {77}, "short"}, {"'bias'", "308"}));
  EXPECT_TRUE(refused(Errc::invalid_argument, {"bias", "F32", {1}, "four", {0}, {78}}, {"'bias'", "[78]"}));
  EXPECT_TRUE(refused(Errc::out_of_range, {"bias", "F32", {1}, "four", {77}}, {"'bias'"}));
  EXPECT_TRUE(refused(Errc::out_of_range, {"bias", "F32", {2}, "eight...", {UINT64_MAX}}, {"'bias'"}));
}

TEST_P(Checkpoints, ATiedTensorNeedsOnlyOneOfItsNames) {
  const Sample stored = small_model(1)[0];
  server().publish("m", region_of(file_of({stored})));
  const Weights weights(client(), address() + "/m");
  Sample loaded = stored.zeroed();
  std::vector<Tensor> tied(3, loaded.target());
  tied[0].name = "embedding";
  tied[2].name = "head";
  EXPECT_EQ(weights.load_into(tied).size(), 3U);
  EXPECT_TRUE(loaded.bytes == stored.bytes);

  Sample apart = stored.zeroed();
  tied[2].bytes = apart.bytes;  // The kept plan no longer fits.
  EXPECT_TRUE(fails(Errc::not_found, [&] { weights.load_into(tied); }, {"'head'"}));
}

TEST_P(Checkpoints, AViewIsPrivateAndOnlyOnTheSameHost) {
  const std::vector<Sample> model = small_model(1);
  server().publish("m", region_of(file_of(model)));
  const Weights weights(client(), address() + "/m");
  if (!is_local()) {
    EXPECT_TRUE(fails(Errc::not_supported, [&] { (void)weights.view("bias"); }));
    return;
  }
  const std::shared_ptr<std::byte> view = weights.view("bias");
  *view = ~*view;
  EXPECT_TRUE(loads(weights, model));
  weights.close();
  *view = ~*view;
  EXPECT_EQ(ConstBytes(view.get(), 308).text(), model[1].bytes);
}

TEST_P(Versions, AReaderKeepsItsVersionUntilThatIsDropped) {
  for (const unsigned keep : {1U, 3U}) {
    WeightsPublisher publisher(server(), "p", {.keep = keep});
    EXPECT_EQ(publish(publisher, small_model(1), {.metadata = {{"step", "10"}}}), 1U);
    const Weights first(client(), address() + "/p");
    EXPECT_EQ(first.metadata(), (std::map<std::string, std::string>{{"step", "10"}}));
    EXPECT_TRUE(fails(Errc::not_supported, [&] { (void)first.view("bias"); }, {"reuses"}));
    for (std::uint64_t version = 2; version <= keep; ++version) publish(publisher, small_model(version));
    EXPECT_TRUE(loads(first, small_model(1)));
    EXPECT_TRUE(loads(Weights(client(), address() + "/p@1"), small_model(1)));

    publish(publisher, small_model(9));
    EXPECT_TRUE(fails(Errc::stale, [&] { (void)loads(first, small_model(1)); }, {"version 1"}));
    EXPECT_TRUE(loads(Weights(client(), address() + "/p"), small_model(9)));
    EXPECT_EQ(server().status().regions.size(), 2 * (keep + 1));
    publisher.close();
    EXPECT_TRUE(server().status().regions.empty());
    EXPECT_TRUE(fails(Errc::closed, [&] { publish(publisher, {}); }));
  }
}

TEST_P(Versions, HoldingADroppedVersionDoesNotHarmTheNewerOnes) {
  WeightsPublisher publisher(server(), "p");
  WeightsFollower follower(client(), address() + "/p");
  std::vector<Weights> held;
  for (std::uint64_t version = 1; version <= 6; ++version) {
    publish(publisher, small_model(version));
    if (!held.empty()) {
      EXPECT_TRUE(loads(held.back(), small_model(version - 1)));
    }
    held.push_back(follower.next());
    EXPECT_EQ(held.back().version().number(), version);
    EXPECT_TRUE(loads(held.back(), small_model(version)));
  }
}

TEST_P(Versions, RanksOnOneServerArePutTogether) {
  const Sample matrix = small_model(1)[0];
  WeightsPublisher second(server(), "p", {.rank = 1, .world_size = 2});
  WeightsPublisher first(server(), "p", {.rank = 0, .world_size = 2});
  publish(second, {matrix.columns(500, 700)});
  EXPECT_TRUE(fails(Errc::not_found, [&] { Weights(client(), address() + "/p"); }, {"rank 0 of 2 is missing"}));
  publish(first, {matrix.columns(0, 500)});
  publish(first, {small_model(2)[0].columns(0, 500)});
  EXPECT_TRUE(loads(Weights(client(), address() + "/p"), {matrix, matrix.columns(400, 200)}));
}

}  // namespace
}  // namespace longarm::weights
