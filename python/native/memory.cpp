#include "memory.hpp"

#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "bindings.hpp"
#include "convert.hpp"

namespace longarm::python {
namespace {

/// Whether a buffer's format has pointers to Python objects. Field names stand between colons.
bool holds_objects(const char* format) {
  bool in_name = false;
  for (; format != nullptr && *format != '\0'; ++format) {
    if (*format == ':') in_name = !in_name;
    if (*format == 'O' && !in_name) return true;
  }
  return false;
}

/// Why Python may not reach a block's bytes; null if it may.
const char* why_hidden(const Block& block) {
  if (is_on_gpu(block.bytes)) return "this is GPU memory; reach it through the tensor that it came from";
  if (block.bytes.data() != nullptr || block.bytes.empty()) return nullptr;
  return "a mapped file's bytes are not lent out, since touching them after the file is cut short would end the "
         "process; read the file, or use Region.load";
}

int get_block_buffer(PyObject* self, Py_buffer* view, int flags) {
  static char nothing = 0;
  const Block& block = *nb::inst_ptr<Block>(self);
  if (const char* why = nb::inst_ready(self) ? why_hidden(block) : "this object has not been initialised") {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, why);
    return -1;
  }
  void* const start = block.bytes.empty() ? static_cast<void*>(&nothing) : block.bytes.data();
  return PyBuffer_FillInfo(view, self, start, static_cast<Py_ssize_t>(block.bytes.size()), block.readonly, flags);
}

const Block* gpu_block(nb::handle object) {
  if (!nb::isinstance<Block>(object) || !nb::inst_ready(object)) return nullptr;
  const Block* const block = nb::inst_ptr<Block>(object);
  return is_on_gpu(block->bytes) ? block : nullptr;
}

Block slice_block(const Block& block, nb::handle start, nb::handle length) {
  const std::uint64_t offset = to_u64(start, "offset");
  const std::uint64_t size = to_u64(length, "size");
  if (const char* why = why_hidden(block); why != nullptr && !is_on_gpu(block.bytes)) throw nb::buffer_error(why);
  if (offset > block.bytes.size() || size > block.bytes.size() - offset) {
    fail(Errc::out_of_range, "{} bytes at offset {} go past the end of a buffer of {}", size, offset,
         block.bytes.size());
  }
  return {block.owner, block.bytes.subspan(offset, size), block.readonly,
          block.pinned.empty() ? Buffer() : block.pinned.slice(offset, size)};
}

}  // namespace

std::optional<Memory> Memory::of(nb::handle object, bool writable) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return std::nullopt;
  Memory memory;
  Py_buffer& view = memory.view_;
  if (park_at_exit([&] { return PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO); }) != 0) {
    view = {};
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    // GPU memory is never lent to Python, but the library takes it.
    const Block* const block = gpu_block(object);
    if (block == nullptr || (writable && block->readonly)) return std::nullopt;
    PyBuffer_FillInfo(&view, object.ptr(), block->bytes.data(), static_cast<Py_ssize_t>(block->bytes.size()),
                      block->readonly, PyBUF_SIMPLE);
    return memory;
  }
  if ((writable && view.readonly != 0) || PyBuffer_IsContiguous(&view, 'C') == 0 || holds_objects(view.format)) {
    return std::nullopt;
  }
  return memory;
}

Memory Memory::readable(nb::handle object) {
  std::optional<Memory> memory = of(object, false);
  if (!memory) fail_type("the data", "a contiguous buffer of plain data", object);
  return std::move(*memory);
}

Memory Memory::writable(nb::handle object) {
  std::optional<Memory> memory = of(object, true);
  if (!memory) fail_type("the destination", "a writable, contiguous buffer of plain data", object);
  return std::move(*memory);
}

std::shared_ptr<const void> Memory::into_owner() && { return {new Memory(std::move(*this)), release_later}; }

NewBytes::NewBytes(std::uint64_t size) {
  if (size > PY_SSIZE_T_MAX / 2) throw std::bad_alloc();
  object = checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  bytes = {PyBytes_AsString(object.ptr()), size};
}

void bind_memory(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_block_buffer)}, {0, nullptr}};
  nb::class_<Block>(module, "Block", nb::type_slots(slots))
      .def(nb::init<const Block&>())
      .def("__len__", [](const Block& block) { return block.bytes.size(); })
      .def("_gpu",
           [](const Block& block) { return is_on_gpu(block.bytes) ? to_python(gpu_number(block.bytes)) : nb::none(); })
      .def("_on_stream",
           [](Block block, std::uintptr_t stream) {
             block.bytes = on_gpu(gpu_address(block.bytes), block.bytes.size(), reinterpret_cast<void*>(stream));
             return block;
           })
      .def("_slice", slice_block)
      .def("_to_dlpack", [](const Block& block, bool versioned) {
        if (const char* why = why_hidden(block)) throw nb::buffer_error(why);
        return to_dlpack(block, versioned);
      });
  // `memoryview.cast` can't make plain bytes of every format.
  module.def("block_of", [](nb::handle object) {
    const auto memory = std::make_shared<Memory>(Memory::writable(object));
    return Block{memory, memory->bytes()};
  });
  module.def("from_dlpack", from_dlpack);
  module.def("on_gpu", [](std::uintptr_t address, std::size_t size, std::uintptr_t stream) {
    return reinterpret_cast<std::uintptr_t>(
        on_gpu(reinterpret_cast<void*>(address), size, reinterpret_cast<void*>(stream)).data());
  });
  module.def(
      "is_plain", [](nb::handle object, bool writable) { return Memory::of(object, writable).has_value(); },
      nb::arg().none(), nb::arg());
}

}  // namespace longarm::python
