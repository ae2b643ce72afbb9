// DLPack capsules, in the layouts of its version 1 and of those before it.

#include <array>
#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "convert.hpp"
#include "memory.hpp"

namespace longarm::python {
namespace {

constexpr std::int32_t cpu_device = 1;
constexpr std::int32_t cuda_device = 2;
constexpr std::array host_devices{cpu_device, 3, 11};  // Also what CUDA and ROCm have pinned.
constexpr std::uint8_t unsigned_type = 1;

struct DlTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t dimensions;
  std::uint8_t type;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  // In elements; null if it is contiguous.
  std::uint64_t byte_offset;
};

struct OldCapsule {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  DlTensor tensor{};
  void* context = nullptr;
  void (*deleter)(OldCapsule*) = nullptr;
};

struct VersionedCapsule {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;
  static constexpr std::uint64_t padded = 4;  // Each element that is smaller than a byte has a byte to itself.

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(VersionedCapsule*) = nullptr;
  std::uint64_t flags = 0;
  DlTensor tensor{};
};

Bytes bytes_of(const DlTensor& tensor, bool padded, std::uintptr_t stream) {
  const bool on_cuda = tensor.device_type == cuda_device;
  if (!on_cuda && std::find(host_devices.begin(), host_devices.end(), tensor.device_type) == host_devices.end()) {
    fail(Errc::not_supported,
         "the array is on a device of DLPack type {}, but only host and CUDA device memory can be used; copy it to "
         "the CPU",
         tensor.device_type);
  }
  std::uint64_t count = 1;
  bool contiguous = true;
  for (std::int32_t axis = tensor.dimensions - 1; axis >= 0; --axis) {
    const auto length = static_cast<std::uint64_t>(tensor.shape[axis]);
    if (length == 0) return {};
    contiguous &= length == 1 || tensor.strides == nullptr || static_cast<std::uint64_t>(tensor.strides[axis]) == count;
    count *= length;
  }
  if (!contiguous) fail(Errc::invalid_argument, "the array is not C-contiguous; use a contiguous copy of it");
  if (tensor.data == nullptr) fail(Errc::invalid_argument, "the array has a shape, but no memory");
  const std::uint64_t bits = std::uint64_t{tensor.bits} * tensor.lanes;
  const Bytes bytes(static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                    padded ? count * ((bits + 7) / 8) : (count * bits + 7) / 8);
  return on_cuda ? on_gpu(bytes.data(), bytes.size(), reinterpret_cast<void*>(stream)) : bytes;
}

template <class Capsule>
Block take_capsule(nb::handle capsule, std::uintptr_t stream) {
  auto* const managed = static_cast<Capsule*>(PyCapsule_GetPointer(capsule.ptr(), Capsule::name));
  std::uint64_t flags = 0;
  if constexpr (std::is_same_v<Capsule, VersionedCapsule>) {
    if (managed->major != 1) fail(Errc::not_supported, "the array is of DLPack {}, not of 1", managed->major);
    flags = managed->flags;
  }
  const Bytes bytes = bytes_of(managed->tensor, (flags & VersionedCapsule::padded) != 0, stream);
  if (PyCapsule_SetName(capsule.ptr(), Capsule::used_name) != 0) throw nb::python_error();
  const auto release = [](Capsule* used) {
    if (used->deleter != nullptr) park_at_exit([used] { used->deleter(used); });
  };
  // What is written to a copy would be lost.
  return {std::shared_ptr<Capsule>(managed, release), bytes,
          (flags & (VersionedCapsule::read_only | VersionedCapsule::copied)) != 0};
}

template <class Capsule>
nb::object make_capsule(const Block& block) {
  struct Export {
    Capsule managed;
    Block block;
    std::int64_t length;
    std::int64_t stride;
  };
  auto made = std::make_unique<Export>(Export{{}, block, static_cast<std::int64_t>(block.bytes.size()), 1});
  made->managed.tensor = {block.bytes.data(), cpu_device, 0, 1, unsigned_type, 8, 1, &made->length, &made->stride, 0};
  made->managed.context = made.get();
  made->managed.deleter = [](Capsule* managed) { delete static_cast<Export*>(managed->context); };
  nb::object capsule = checked(PyCapsule_New(&made->managed, Capsule::name, [](PyObject* dying) {
    if (PyCapsule_IsValid(dying, Capsule::name) == 0) return;  // Whoever renamed it calls the deleter.
    auto* const unused = static_cast<Capsule*>(PyCapsule_GetPointer(dying, Capsule::name));
    unused->deleter(unused);
  }));
  static_cast<void>(made.release());
  return capsule;
}

}  // namespace

Block from_dlpack(nb::handle capsule, std::uintptr_t stream) {
  if (PyCapsule_IsValid(capsule.ptr(), VersionedCapsule::name) != 0)
    return take_capsule<VersionedCapsule>(capsule, stream);
  if (PyCapsule_IsValid(capsule.ptr(), OldCapsule::name) != 0) return take_capsule<OldCapsule>(capsule, stream);
  fail_type("what __dlpack__ returns", "an unused DLPack capsule", capsule);
}

nb::object to_dlpack(const Block& block, bool versioned) {
  if (block.readonly) {
    throw nb::buffer_error("this memory is read-only, which not every user of DLPack respects; use memoryview()");
  }
  return versioned ? make_capsule<VersionedCapsule>(block) : make_capsule<OldCapsule>(block);
}

}  // namespace longarm::python
