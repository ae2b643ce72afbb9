#pragma once
// Python's memory as the library's, and the reverse.

#include <longarm/buffer.hpp>
#include <memory>

#include "gil.hpp"

namespace longarm::python {

/// A hold on an object's bytes: while it lasts, they are neither freed nor moved. Destroy it with the GIL.
class Memory {
 public:
  /// Nothing unless the object has a C-contiguous buffer of plain data, which can be written if need be.
  static std::optional<Memory> of(nb::handle object, bool writable);
  /// These throw instead. `longarm._arrays` prepares objects for them, and explains what is wrong with others.
  static Memory readable(nb::handle object);
  static Memory writable(nb::handle object);

  Memory(Memory&& other) noexcept : view_(std::exchange(other.view_, {})) {}
  ~Memory() {
    if (view_.obj != nullptr) park_at_exit([this] { PyBuffer_Release(&view_); });
  }

  [[nodiscard]] Bytes bytes() const { return {view_.buf, static_cast<std::size_t>(view_.len)}; }
  [[nodiscard]] bool readonly() const { return view_.readonly != 0; }
  /// The same hold, for any thread to drop.
  std::shared_ptr<const void> into_owner() &&;

 private:
  Memory() = default;

  Py_buffer view_{};
};

/// Bytes that Python reaches with no copy, through the buffer protocol or DLPack.
struct Block {
  std::shared_ptr<const void> owner;
  Bytes bytes;
  bool readonly = false;
  Buffer pinned{};  ///< The same bytes, if the library pinned them.
};

inline Block to_block(const Buffer& buffer) { return {nullptr, buffer.bytes(), false, buffer}; }

/// A `bytes` object that is yet to be filled. No Python code may see it until then.
struct NewBytes {
  explicit NewBytes(std::uint64_t size);

  nb::object object;
  Bytes bytes;
};

/// Takes over a DLPack capsule's tensor, which must be C-contiguous. `stream` is for one on a GPU.
Block from_dlpack(nb::handle capsule, std::uintptr_t stream);
/// The block as a DLPack capsule of `uint8`.
nb::object to_dlpack(const Block& block, bool versioned);

/// Has a Python thread destroy `memory` soon. From any thread.
void release_later(Memory* memory) noexcept;

}  // namespace longarm::python
