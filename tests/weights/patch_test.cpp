#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "support/checks.hpp"
#include "weights/patching.hpp"

namespace longarm::weights {
namespace {

/// A shard that changes in a few places, and a strided target for a slice that may reach beyond it.
struct PatchCase {
  explicit PatchCase(unsigned seed) : random(seed) {
    entry.dtype = std::array{"U8", "BF16", "F32", "F64"}.at(below(4));
    word = bits_of(entry.dtype) / 8;
    const std::array<Shape, 6> shapes{Shape{200'000}, {700, 600},    {3, 70'000},
                                      {40'000, 3},    {5, 300, 270}, {9, 8, 7, 40}};
    for (const std::uint64_t most : shapes.at(below(shapes.size())))
      entry.shape.push_back(most / 2 + 1 + below(most / 2));
    target.dtype = entry.dtype;
    for (const std::uint64_t length : entry.shape) {
      start.push_back(below(3));
      target.start.push_back(below(2) == 0 ? 0 : below(length));
      target.step.push_back(below(3) == 0 ? 1 + below(4) : 1);
      target.shape.push_back(1 + below((length + 2 - target.start.back()) / target.step.back() + 1));
    }
    std::vector<std::size_t> order(start.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    target.strides.resize(order.size());
    std::uint64_t reach = word;
    for (const std::size_t d : order) reach = (target.strides[d] = reach) * (target.shape[d] + below(2));
    memory.resize(reach);
    target.bytes = memory;

    before.resize(count_of(entry.shape) * word);
    after = before;
    for (std::size_t count = 1 + below(count_of(entry.shape) / 50); count > 0; --count)
      after[below(after.size())] = static_cast<std::byte>(1 + below(255));
    patch = make_patch(entry, before, after);
  }

  std::size_t below(std::size_t bound) { return random() % bound; }

  /// The target as it would be if it had been given those of its elements that are in the shard.
  [[nodiscard]] std::vector<std::byte> expected() const {
    std::vector<std::byte> result(memory.size());
    for (std::size_t at = 0; at < after.size(); ++at) {
      if (after[at] == std::byte{0}) continue;
      std::size_t offset = at % word;
      bool inside = true;
      for (std::size_t d = start.size(), rest = at / word; d-- > 0; rest /= entry.shape[d]) {
        const std::uint64_t distance = start[d] + rest % entry.shape[d] - target.start[d];
        inside = inside && distance % target.step[d] == 0 && distance / target.step[d] < target.shape[d];
        offset += distance / target.step[d] * target.strides[d];
      }
      if (inside) result.at(offset) = after[at];
    }
    return result;
  }

  std::mt19937 random;
  Entry entry;
  std::size_t word;
  Shape start;
  Tensor target;
  std::vector<std::byte> memory, before, after, patch;
};

TEST(Patches, GiveAnySliceTheNewElementsAndTouchNothingElse) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    const PatchCase made(seed);
    apply_patch(made.patch, made.entry, made.start, made.target);
    ASSERT_TRUE(made.memory == made.expected()) << "seed " << seed;
  }
}

RC_GTEST_PROP(Patches, ThatAreDamagedAreRefusedOrStayInsideTheTarget,
              (const std::vector<std::pair<std::uint16_t, std::uint8_t>>& damage, std::uint8_t cut)) {
  const Entry entry{"tensor", "BF16", {300, 300}};
  const std::vector<std::byte> before(2 * 300 * 300);
  std::vector<std::byte> after = before;
  for (std::size_t at = 0; at < after.size(); at += 2999) after[at] = std::byte{1};
  std::vector<std::byte> patch = make_patch(entry, before, after);
  for (const auto& [at, value] : std::span(damage).first(damage.size() % 4))
    patch[at % patch.size()] = std::byte{value};
  if (cut % 4 == 0) patch.resize(patch.size() - cut);

  std::vector<std::byte> memory(3 * before.size());
  const Tensor target{
      .dtype = "BF16", .shape = entry.shape, .bytes = Bytes(memory).subspan(before.size(), before.size())};
  const std::optional<Error> error = test::error_of([&] { apply_patch(patch, entry, {0, 0}, target); });
  if (error) RC_ASSERT(error->errc() == Errc::corrupt);
  test::clear(target.bytes);
  RC_ASSERT(static_cast<bool>(test::is_zero(memory)));
}

TEST(Patches, TakeFourBytesForEachChangeAndAreReadInPart) {
  const Entry entry{"tensor", "BF16", {1024, 2048}};
  const std::vector<std::uint16_t> before(count_of(entry.shape));
  std::vector<std::uint16_t> after = before;
  for (std::size_t at = 0; at < after.size(); at += 100) after[at] = 1;
  const std::vector<std::byte> patch = make_patch(entry, before, after);
  EXPECT_LT(patch.size(), after.size() / 100 * 4 + 512);

  std::vector<std::uint16_t> quarter(after.size() / 4);
  for (const Shape& shape : {Shape{256, 2048}, Shape{1024, 512}})
    EXPECT_LT(apply_patch(patch, entry, {0, 0}, {.dtype = "BF16", .shape = shape, .bytes = quarter, .start = {0, 0}}),
              patch.size() / 4 + 512);

  for (std::size_t at = 0; at < after.size(); at += 5) after[at] = 1;
  EXPECT_TRUE(make_patch(entry, before, after).empty()) << "reading the tensor is better";
}

}  // namespace
}  // namespace longarm::weights
