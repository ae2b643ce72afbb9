#pragma once
// A program's tensor, checked, without its memory.

#include <longarm/weights.hpp>
#include "weights/block.hpp"

namespace longarm::weights {

struct Slice {
  std::string name;
  std::string dtype;
  Shape shape;
  std::uint64_t memory_size = 0;
  Shape strides;  ///< These four as in `BasicTensor`.
  Shape start;
  Shape step;
  Shape whole;

  template <class Memory>
  explicit Slice(const BasicTensor<Memory>& t)
      : name(t.name),
        dtype(t.dtype),
        shape(t.shape),
        memory_size(t.bytes.size()),
        strides(t.strides),
        start(t.start),
        step(t.step),
        whole(t.whole) {}

  template <class Memory>
  [[nodiscard]] bool describes(const BasicTensor<Memory>& t) const {
    return name == t.name && dtype == t.dtype && shape == t.shape && memory_size == t.bytes.size() &&
           strides == t.strides && start == t.start && step == t.step && whole == t.whole;
  }

  /// Throws `invalid_argument` unless the fields agree with each other and the memory holds all elements.
  void check() const;
  /// Throws `out_of_range` unless it lies inside a tensor of that shape.
  void check_inside(const Shape& tensor) const;

  // The rest is for a checked slice. Types smaller than a byte count in bytes: by rows if those are whole bytes, and
  // otherwise as one row.
  [[nodiscard]] std::uint64_t unit_size() const;
  [[nodiscard]] Shape unit_shape() const;
  [[nodiscard]] Shape unit_strides() const;
  /// The copy from its memory to packed memory.
  [[nodiscard]] Block packing() const;
  /// The reverse.
  [[nodiscard]] Block unpacking() const;

  [[noreturn]] void refuse(std::string_view fault, Errc code = Errc::invalid_argument) const;
};

/// How many of `count` points, from `start` on and `step` apart, lie before `index`.
inline std::uint64_t points_before(std::uint64_t index, std::uint64_t start, std::uint64_t step, std::uint64_t count) {
  return index <= start ? 0 : std::min((index - start - 1) / step + 1, count);
}

/// A shape or a position, with the last dimension of a type smaller than a byte in bytes. Nothing if it isn't whole.
std::optional<Shape> in_units(Shape numbers, unsigned bits);

}  // namespace longarm::weights
