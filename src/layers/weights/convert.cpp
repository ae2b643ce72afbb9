#include "weights/convert.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "weights/vectors.hpp"

namespace longarm::weights {
namespace {

// Each type is a `Word`, and two functions with no branches between that and the bits of an F32.

constexpr std::uint32_t f32_infinity = 0x7f80'0000;
constexpr std::uint32_t f32_nan = 0x7fc0'0000;

std::uint32_t choose(bool first, std::uint32_t one, std::uint32_t other) {
  const std::uint32_t mask = -static_cast<std::uint32_t>(first);
  return (one & mask) | (other & ~mask);
}

struct F64 {
  using Word = double;
  static std::uint32_t widen(Word word) { return std::bit_cast<std::uint32_t>(static_cast<float>(word)); }
  static Word narrow(std::uint32_t bits) { return std::bit_cast<float>(bits); }
};

struct F32 {
  using Word = std::uint32_t;
  static std::uint32_t widen(Word word) { return word; }
  static Word narrow(std::uint32_t bits) { return bits; }
};

struct BF16 {
  using Word = std::uint16_t;
  static std::uint32_t widen(Word word) { return std::uint32_t{word} << 16U; }
  static Word narrow(std::uint32_t bits) {
    const std::uint32_t rounded = bits + 0x7fff + (bits >> 16U & 1U);
    return static_cast<Word>(choose((bits & 0x7fff'ffffU) > f32_infinity, f32_nan, rounded) >> 16U);
  }
};

enum class Edge : std::uint8_t {
  infinite,       ///< As in IEEE 754.
  saturating,     ///< No infinity, and NaN is all ones. What is too large becomes the largest number.
  unsigned_zero,  ///< No infinity, and NaN has the place of -0. What is too large becomes NaN.
};

template <class ItsWord, unsigned mantissa_bits, unsigned bias, Edge edge>
struct SmallFloat {
  using Word = ItsWord;
  static constexpr unsigned sign_shift = 32 - 8 * sizeof(Word);
  static constexpr std::uint32_t sign_bit = 0x8000'0000U >> sign_shift;
  static constexpr std::uint32_t all_ones = sign_bit - 1;
  static constexpr std::uint32_t infinity = all_ones >> mantissa_bits << mantissa_bits;
  static constexpr unsigned dropped_bits = 23 - mantissa_bits;
  static constexpr std::uint32_t rebias = (127 - bias) << 23U;
  static constexpr std::uint32_t least_normal = rebias + (1U << 23U);
  /// Its last bit is worth the least subnormal, so adding it to one rounds that.
  static constexpr std::uint32_t subnormal_adder = least_normal + (dropped_bits << 23U);

  static std::uint32_t widen(Word word) {
    const std::uint32_t size = word & all_ones;
    const float subnormal = std::bit_cast<float>(subnormal_adder + size) - std::bit_cast<float>(subnormal_adder);
    std::uint32_t bits =
        choose(size >> mantissa_bits == 0, std::bit_cast<std::uint32_t>(subnormal), (size << dropped_bits) + rebias);
    if constexpr (edge == Edge::infinite)
      bits = choose(size >= infinity, choose(size == infinity, f32_infinity, f32_nan), bits);
    if constexpr (edge == Edge::saturating) bits = choose(size == all_ones, f32_nan, bits);
    if constexpr (edge == Edge::unsigned_zero) bits = choose(word == sign_bit, f32_nan, bits);
    return bits | (word & sign_bit) << sign_shift;
  }

  static Word narrow(std::uint32_t bits) {
    const std::uint32_t size = bits & 0x7fff'ffffU;
    const std::uint32_t sign = (bits ^ size) >> sign_shift;
    const float sum = std::bit_cast<float>(size) + std::bit_cast<float>(subnormal_adder);
    const std::uint32_t normal =
        (size - rebias + (1U << (dropped_bits - 1)) - 1 + (size >> dropped_bits & 1U)) >> dropped_bits;
    const std::uint32_t word = choose(size < least_normal, std::bit_cast<std::uint32_t>(sum) - subnormal_adder, normal);
    if constexpr (edge == Edge::unsigned_zero)
      return static_cast<Word>(choose(word > all_ones, sign_bit, choose(word == 0, 0, sign | word)));
    const std::uint32_t largest = edge == Edge::infinite ? infinity : all_ones - 1;
    return static_cast<Word>(sign | choose(size > f32_infinity, all_ones, choose(word > largest, largest, word)));
  }
};

// A constant count of elements in arrays of the function's own is what g++ vectorises at -O2.
constexpr std::size_t batch_size = 256;
using Batch = std::array<std::uint32_t, batch_size>;

template <class Type>
void widen_batch(const std::byte* from, Batch& to, std::size_t count) {
  run_vectorised([=, &to] {
    std::array<typename Type::Word, batch_size> words;
    if (count < batch_size) words.fill(0);
    count < batch_size ? std::memcpy(words.data(), from, count * sizeof words[0])
                       : std::memcpy(words.data(), from, sizeof words);
    Batch& wide = to;
    for (std::size_t at = 0; at < batch_size; ++at) wide[at] = Type::widen(words[at]);
  });
}

template <class Type>
void narrow_batch(const Batch& from, std::byte* to, std::size_t count) {
  run_vectorised([=, &from] {
    std::array<typename Type::Word, batch_size> words;
    for (std::size_t at = 0; at < batch_size; ++at) words[at] = Type::narrow(from[at]);
    count < batch_size ? std::memcpy(to, words.data(), count * sizeof words[0])
                       : std::memcpy(to, words.data(), sizeof words);
  });
}

struct FloatType {
  std::string_view dtype;
  std::size_t size;
  void (*widen)(const std::byte*, Batch&, std::size_t);
  void (*narrow)(const Batch&, std::byte*, std::size_t);
};

template <class Type>
constexpr FloatType float_type(std::string_view dtype) {
  return {dtype, sizeof(typename Type::Word), widen_batch<Type>, narrow_batch<Type>};
}

const FloatType* find_float_type(std::string_view dtype) {
  static constexpr std::array types{float_type<BF16>("BF16"),
                                    float_type<F32>("F32"),
                                    float_type<SmallFloat<std::uint16_t, 10, 15, Edge::infinite>>("F16"),
                                    float_type<F64>("F64"),
                                    float_type<SmallFloat<std::uint8_t, 3, 7, Edge::saturating>>("F8_E4M3"),
                                    float_type<SmallFloat<std::uint8_t, 2, 15, Edge::infinite>>("F8_E5M2"),
                                    float_type<SmallFloat<std::uint8_t, 3, 8, Edge::unsigned_zero>>("F8_E4M3FNUZ"),
                                    float_type<SmallFloat<std::uint8_t, 2, 16, Edge::unsigned_zero>>("F8_E5M2FNUZ")};
  const auto* const found = std::ranges::find(types, dtype, &FloatType::dtype);
  return found != types.end() ? found : nullptr;
}

}  // namespace

bool is_convertible(std::string_view dtype) { return find_float_type(dtype) != nullptr; }

void convert(std::string_view from_dtype, const std::byte* from, std::string_view to_dtype, std::byte* to,
             std::size_t count) {
  const FloatType& source = *find_float_type(from_dtype);
  const FloatType& target = *find_float_type(to_dtype);
  Batch wide;
  for (std::size_t done = 0; done < count; done += batch_size) {
    const std::size_t part = std::min(batch_size, count - done);
    source.widen(from + done * source.size, wide, part);
    target.narrow(wide, to + done * target.size, part);
  }
}

}  // namespace longarm::weights
