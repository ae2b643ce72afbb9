#include <algorithm>
#include <vector>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/gpu/gpu_sharing.hpp"
#include "memory/gpu/stream_fence.hpp"
#include "memory/region_memory.hpp"

namespace longarm {
namespace {

void check_read_only(const detail::RegionMemory& memory) {
  if (memory.access != Access::read) {
    fail(Errc::invalid_argument, "a region that clients may write can't have a digest; make it with Access::read");
  }
}

void add_mapped_file(Digest& digest, const detail::RegionMemory& memory) {
  std::vector<std::byte> piece(std::min<std::uint64_t>(256_KiB, memory.bytes.size()));
  ConstBytes rest = memory.bytes;
  while (!rest.empty()) {
    const ConstBytes part = rest.first(std::min(rest.size(), piece.size()));
    if (!memory.copy(part, piece.data())) break;
    digest.add({piece.data(), part.size()});
    rest = rest.subspan(part.size());
  }
  if (!rest.empty() || memory.file_has_changed()) {
    fail(Errc::stale, "file {} has changed since it was mapped; map it again", quote(memory.file_name));
  }
}

void add_gpu_memory(Digest& digest, ConstBytes rest) {
  std::vector<std::byte> piece(std::min<std::uint64_t>(4_MiB, rest.size()));
  while (!rest.empty()) {
    const Bytes part(piece.data(), std::min(rest.size(), piece.size()));
    copy_bytes(part, rest.first(part.size()));
    digest.add(part);
    rest = rest.subspan(part.size());
  }
}

void settle_on_gpu(detail::RegionMemory& wrapped) {
  memory::StreamFence fence;
  wrapped.bytes = fence.add(wrapped.bytes);
  fence.wait();
  wrapped.shown_on_gpu = memory::on_default_stream(wrapped.bytes);
  wrapped.kind = detail::RegionMemory::Kind::gpu;
  wrapped.counted_descriptor = detail::try_count_descriptor(wrapped.bytes.size());
  if (wrapped.counted_descriptor) wrapped.descriptor = memory::share_gpu_memory(wrapped.bytes);
}

}  // namespace

Region Region::create_on_gpu(unsigned gpu, std::uint64_t size, Access access) {
  const std::shared_ptr<std::byte> memory = memory::Gpu::numbered(gpu).allocate(size);
  return wrap_bytes({memory.get(), size}, access, false, memory);
}

Region Region::create(std::uint64_t size, Access access) { return Region(detail::create_zeroed(size, access)); }

Region Region::load(const std::filesystem::path& file, Access access) {
  return Region(detail::load_file(file, access));
}

Region Region::map(const std::filesystem::path& file) { return Region(detail::map_file(file)); }

Region Region::map_when_open(const std::filesystem::path& file, std::shared_ptr<const void> owner) {
  std::shared_ptr<detail::RegionMemory> memory = detail::unmapped_file(file);
  memory->owner = std::move(owner);
  return Region(std::move(memory));
}

Region Region::wrap_bytes(ConstBytes memory, Access access, bool constant, std::shared_ptr<const void> owner) {
  if (constant && access == Access::read_write) {
    fail(Errc::invalid_argument, "constant memory can't be wrapped for writing; use Access::read");
  }
  auto wrapped = std::make_shared<detail::RegionMemory>();
  wrapped->bytes = {const_cast<std::byte*>(memory.data()), memory.size()};
  wrapped->access = access;
  wrapped->owner = std::move(owner);
  if (is_on_gpu(memory)) settle_on_gpu(*wrapped);
  return Region(std::move(wrapped));
}

Bytes Region::bytes() const {
  if (memory_->kind == detail::RegionMemory::Kind::unmapped) {
    fail(Errc::not_supported, "a region from map_when_open has no bytes in this process; read its file");
  }
  return memory_->shown_on_gpu.value_or(memory_->bytes);
}

std::uint64_t Region::size() const { return memory_->size(); }

Access Region::access() const { return memory_->access; }

std::string Region::digest() const { return memory_->digest.get(); }

void Region::set_digest() const {
  check_read_only(*memory_);
  Digest digest;
  if (memory_->kind == detail::RegionMemory::Kind::file) {
    add_mapped_file(digest, *memory_);
  } else if (memory_->kind == detail::RegionMemory::Kind::unmapped) {
    add_mapped_file(digest, *detail::map_file(memory_->file_name, memory_->file_stamp));
  } else {
    is_on_gpu(memory_->bytes) ? add_gpu_memory(digest, memory_->bytes) : digest.add(memory_->bytes);
  }
  memory_->digest = digest.text();
}

void Region::set_digest(std::string_view digest) const {
  check_read_only(*memory_);
  std::string text = lower_case(digest);
  if (text.size() != 32 || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail(Errc::invalid_argument, "a digest is an XXH3-128 hash in 32 hex digits, which {} is not",
         quote(digest.substr(0, 80)));
  }
  memory_->digest = std::move(text);
}

void Region::set_executable(bool executable) const { memory_->executable = executable; }

}  // namespace longarm
