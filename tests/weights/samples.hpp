#pragma once
// Tensors and files for the tests of weights.

#include <cstring>
#include <longarm/weights.hpp>
#include <numeric>
#include <random>

#include "support/checks.hpp"
#include "weights/dtypes.hpp"
#include "weights/header.hpp"

namespace longarm::weights {

using test::fails;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t below(std::uint64_t limit) { return engine_() % limit; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  template <class Items>
  auto pick(const Items& items) {
    return items[below(std::size(items))];
  }
  std::string bytes(std::size_t size) {
    std::string bytes(size + 8, '\0');
    for (std::size_t at = 0; at < size; at += 8) {
      const std::uint64_t word = engine_();
      std::memcpy(&bytes[at], &word, 8);
    }
    bytes.resize(size);
    return bytes;
  }

 private:
  std::mt19937_64 engine_;
};

/// A packed tensor that owns its bytes.
struct Sample {
  std::string name;
  std::string dtype;
  Shape shape;
  std::string bytes;
  Shape start{};
  Shape whole{};

  static Sample random(std::string name, std::string dtype, Shape shape, std::uint64_t seed) {
    std::string bytes = Dice(seed).bytes(size_of(shape, bits_of(dtype)).value());
    return {std::move(name), std::move(dtype), std::move(shape), std::move(bytes)};
  }

  [[nodiscard]] Sample zeroed() const { return {name, dtype, shape, std::string(bytes.size(), '\0'), start, whole}; }

  /// Some columns of a matrix.
  [[nodiscard]] Sample columns(std::uint64_t first, std::uint64_t count) const {
    Sample part{name, dtype, {shape[0], count}, {}, {0, first}, shape};
    const unsigned bits = bits_of(dtype);
    for (std::uint64_t row = 0; row < shape[0]; ++row) {
      part.bytes.append(bytes, (row * shape[1] + first) * bits / 8, count * bits / 8);
    }
    return part;
  }

  Tensor target() {
    return {.name = name, .dtype = dtype, .shape = shape, .bytes = bytes, .start = start, .whole = whole};
  }
  [[nodiscard]] ConstTensor source() const {
    return {.name = name, .dtype = dtype, .shape = shape, .bytes = bytes, .start = start, .whole = whole};
  }
};

inline std::string file_of(const std::vector<Sample>& samples) {
  Header header{.entries{}, .metadata = {{"format", "pt"}}};
  std::string data;
  for (const Sample& sample : samples) {
    header.entries.push_back({sample.name, sample.dtype, sample.shape, data.size(), data.size() + sample.bytes.size()});
    data += sample.bytes;
  }
  return encode_header(header) + data;
}

inline Region region_of(std::string_view contents) {
  Region region = Region::create(contents.size(), Access::read);
  std::copy(contents.begin(), contents.end(), reinterpret_cast<char*>(region.bytes().data()));
  region.set_digest();
  return region;
}

inline std::uint64_t publish(WeightsPublisher& publisher, const std::vector<Sample>& samples,
                             const PublishOptions& options = {}) {
  std::vector<ConstTensor> tensors;
  tensors.reserve(samples.size());
  for (const Sample& sample : samples) tensors.push_back(sample.source());
  return publisher.publish(tensors, options);
}

inline std::vector<std::size_t> load(const Weights& weights, std::vector<Sample>& samples,
                                     const LoadOptions& options = {}) {
  std::vector<Tensor> tensors;
  tensors.reserve(samples.size());
  for (Sample& sample : samples) tensors.push_back(sample.target());
  return weights.load_into(tensors, options);
}

inline testing::AssertionResult loads(const Weights& weights, const std::vector<Sample>& expected) {
  std::vector<Sample> loaded;
  loaded.reserve(expected.size());
  for (const Sample& sample : expected) loaded.push_back(sample.zeroed());
  load(weights, loaded);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (loaded[i].bytes != expected[i].bytes) return testing::AssertionFailure() << expected[i].name << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace longarm::weights
