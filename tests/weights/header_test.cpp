// Headers and folders as peers may send them.

#include "base/error.hpp"
#include "weights/file_choice.hpp"
#include "weights/samples.hpp"

namespace longarm::weights {
namespace {

Header parse_json(std::string_view json, std::uint64_t data_size) {
  std::string start = std::string(length_field_size, '\0').append(json);
  pad_header(start, start.size());
  return parse_header(start, start.size() + data_size, "f");
}

std::vector<Sample> random_samples(Dice& dice) {
  const char* const names[] = {"a.weight", "quote\"d", "back\\slash", "new\nline", "größe", "", "{}"};
  const char* const dtypes[] = {"BOOL", "F4", "F6_E3M2", "F8_E4M3", "BF16", "F32", "C64"};
  std::vector<Sample> samples;
  for (std::uint64_t left = dice.below(6); left > 0; --left) {
    Shape shape(dice.below(4));
    for (std::uint64_t& length : shape) length = dice.below(5);
    const std::string dtype = dice.pick(dtypes);
    if (size_of(shape, bits_of(dtype)))
      samples.push_back(Sample::random(dice.pick(names) + std::to_string(left), dtype, shape, left));
  }
  return samples;
}

TEST(Headers, WhatIsWrittenIsReadBack) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    std::vector<Sample> samples = random_samples(dice);
    const std::string file = file_of(samples);
    const Header header = parse_header(file, file.size(), "f");
    std::sort(samples.begin(), samples.end(), [](const Sample& a, const Sample& b) { return a.name < b.name; });
    ASSERT_EQ(header.entries.size(), samples.size()) << seed;
    EXPECT_EQ(header.metadata.at("format"), "pt");
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const Entry& entry = header.entries[i];
      EXPECT_EQ(std::tie(entry.name, entry.dtype, entry.shape),
                std::tie(samples[i].name, samples[i].dtype, samples[i].shape));
      EXPECT_EQ(file.substr(header.data_start + entry.begin, entry.end - entry.begin), samples[i].bytes) << seed;
    }
  }
}

TEST(Headers, AFileThatIsCutShortOrTooLongIsRefused) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    const std::string file = file_of(random_samples(dice)) + "x";
    for (std::size_t size = 0; size <= file.size(); size += 1 + dice.below(8)) {
      if (size == file.size() - 1) continue;
      const std::vector<char> cut(file.data(), file.data() + size);
      ASSERT_TRUE(fails(Errc::corrupt, [&] { parse_header(cut, size, "f"); }, {"'f'"})) << seed << " " << size;
    }
  }
}

TEST(Headers, ADamagedOneIsRefusedOrStillTilesItsFile) {
  unsigned accepted = 0;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    std::string file = file_of(random_samples(dice));
    const std::uint64_t at = dice.below(find_data_start(file, file.size(), "f"));
    file[at] = dice.one_in(2) ? dice.pick(std::string_view("0123456789-,[]{}\"")) : dice.bytes(1)[0];
    Header header;
    if (const auto error = test::error_of([&] { header = parse_header(file, file.size(), "f"); })) {
      ASSERT_EQ(error->errc(), Errc::corrupt) << seed;
      continue;
    }
    ++accepted;
    std::vector<int> uses(file.size() - header.data_start);
    for (const Entry& entry : header.entries) {
      const auto bits = std::accumulate(entry.shape.begin(), entry.shape.end(), std::uint64_t{bits_of(entry.dtype)},
                                        std::multiplies());
      ASSERT_EQ(bits, (entry.end - entry.begin) * 8) << seed;
      for (std::uint64_t byte = entry.begin; byte < entry.end; ++byte) ++uses.at(byte);
    }
    ASSERT_EQ(uses, std::vector(uses.size(), 1)) << seed;
  }
  EXPECT_GT(accepted, 50U);
}

TEST(Headers, EachFaultIsNamed) {
  const auto tensor = [](std::string_view name, std::string_view dtype, std::string_view shape,
                         std::string_view offsets) {
    return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
  };
  const std::string a = tensor("a", "U8", "4", "0,4");
  std::string many_dimensions = "4";
  for (int i = 0; i < 64; ++i) many_dimensions += ",1";
  const std::tuple<std::string, std::uint64_t, std::string_view> cases[] = {
      {a + "," + tensor("b", "U8", "4", "2,6"), 6, "overlapping"},
      {a + "," + tensor("b", "U8", "4", "5,9"), 9, "gap"},
      {a + "," + tensor("a", "U8", "4", "4,8"), 8, "twice"},
      {a, 3, "cut short"},
      {tensor("a", "U8", "4", "4,0"), 4, "data_offsets"},
      {tensor("a", "F32", "4", "0,4"), 4, "takes 16 bytes"},
      {tensor("a", "U8", "4294967296,4294967296", "0,0"), 0, "overflows"},
      {tensor("a", "U8", "0,18446744073709551615", "0,0"), 0, "overflows"},
      {tensor("a", "U8", "4", "18446744073709551614,2"), 2, "data_offsets"},
      {tensor("a", "F4", "3", "0,1"), 1, "whole bytes"},
      {tensor("a", "U8", "-4", "0,4"), 4, "whole numbers"},
      {tensor("a", "U8", "4.0", "0,4"), 4, "whole numbers"},
      {tensor("a", "U8", "[4]", "0,4"), 4, "whole numbers"},
      {tensor("a", "U8", "4", "0,4,4"), 4, "at most 2"},
      {tensor("a", "U8", many_dimensions, "0,4"), 4, "at most 64"},
      {tensor("a", "U7", "4", "0,4"), 4, "'U7'"},
      {R"("a":{"dtype":"U8"})", 0, "needs a dtype, a shape"},
      {R"("a":7)", 0, "object"},
      {R"("__metadata__":{"step":7})", 0, "strings"},
      {R"("a":{"other":)" + std::string(100'000, '['), 0, "nested"},
      {tensor("\xff", "U8", "4", "0,4"), 4, "JSON"},
      {a + std::string("}\0", 2), 4, "JSON"}};
  for (const auto& fault : cases) {
    EXPECT_TRUE(fails(Errc::corrupt, [&] { parse_json("{" + std::get<0>(fault) + "}", std::get<1>(fault)); },
                      {std::get<2>(fault)}));
  }
  EXPECT_TRUE(fails(Errc::corrupt, [] { parse_json("[]", 0); }, {"object"}));
  EXPECT_TRUE(
      fails(Errc::corrupt, [] { find_data_start(std::string(8, '\xff'), UINT64_MAX, "f"); }, {"limit is 100000000"}));
  EXPECT_TRUE(fails(Errc::corrupt, [] { find_data_start("version https", 130, "f"); }, {"git lfs pull"}));
}

TEST(Headers, WhatWouldTakeManyTimesItsSizeInMemoryHasALimit) {
  const auto many = [](std::size_t count, std::string_view value) {
    std::string json;
    for (std::size_t i = 0; i < count; ++i) json += fmt::format(R"({}"{}":{})", i == 0 ? "{" : ",", i, value);
    return json + "}";
  };
  std::string zeros = "0";
  for (int i = 1; i < 64; ++i) zeros += ",0";
  const std::string empty = R"({"dtype":"U8","shape":[)" + zeros + R"(],"data_offsets":[0,0]})";
  EXPECT_TRUE(fails(Errc::too_large, [&] { parse_json(many(max_dimensions_in_all / 64 + 1, empty), 0); }));
  EXPECT_TRUE(fails(Errc::too_large,
                    [&] { parse_json(R"({"__metadata__":)" + many(max_metadata_keys + 1, R"("")") + "}", 0); }));
}

TEST(Headers, AHugeNameGivesAShortMessage) {
  const auto error = test::error_of([] { parse_json("{\"" + std::string(100'000, 'n') + "\":1}", 0); });
  EXPECT_LT(std::string_view(error.value().what()).size(), 400U);
}

TEST(Headers, PaddingNullMetadataAndUnknownFieldsAreAccepted) {
  const Header header = parse_json(
      R"({"__metadata__":null,"a":{"later":{"shape":[9]},"data_offsets":[0,8],"shape":[],"dtype":"I64"}}    )", 8);
  EXPECT_EQ(header.entries, (std::vector<Entry>{{"a", "I64", {}, 0, 8}}));
}

TEST(FileChoices, AFolderGivesOneCopyOfOneModel) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(
      choose_files({"config.json", "model.fp16.safetensors", "model.safetensors", "onnx/model.safetensors"}, "m").files,
      Names{"model.safetensors"});
  EXPECT_EQ(
      choose_files({"consolidated.safetensors", "model-1-of-1.safetensors", "model.safetensors.index.json"}, "m").index,
      "model.safetensors.index.json");
  EXPECT_EQ(choose_files({"a.safetensors", "x.safetensors.index.json"}, "m").index, "x.safetensors.index.json");
  EXPECT_EQ(
      choose_files({"._a.safetensors", "consolidated.safetensors", "m-1-of-2.safetensors", "m-2-of-2.safetensors"}, "m")
          .files,
      (Names{"m-1-of-2.safetensors", "m-2-of-2.safetensors"}));
  EXPECT_EQ(choose_files({"consolidated.safetensors"}, "m").files, Names{"consolidated.safetensors"});
}

TEST(FileChoices, AFolderWithNoOneModelSaysWhatToOpen) {
  EXPECT_TRUE(fails(Errc::not_found,
                    [] {
                      choose_files({"unet/a.safetensors", "vae/a.safetensors"}, "m");
                    },
                    {"'m/unet', 'm/vae'"}));
  EXPECT_TRUE(fails(Errc::not_found, [] { choose_files({"pytorch_model.bin"}, "m"); }, {"pytorch_model.bin"}));
  EXPECT_TRUE(fails(Errc::not_found, [] { choose_files({"m-00002-of-00003.safetensors"}, "m"); }, {"1 of the 3"}));
  EXPECT_TRUE(fails(Errc::invalid_argument,
                    [] {
                      choose_files({"a.safetensors.index.json", "b.safetensors.index.json"}, "m");
                    },
                    {"several"}));
  EXPECT_TRUE(fails(Errc::corrupt, [] { parse_index(R"({"weight_map":{"a":1}})", "i"); }, {"weight_map"}));
}

}  // namespace
}  // namespace longarm::weights
