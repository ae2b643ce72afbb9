#include "memory/memfd_writer.hpp"

#include "base/error.hpp"
#include "base/internal.hpp"

namespace longarm {
namespace detail {
namespace {

/// Where the host gives shared memory huge pages only on request, `write` gets none: a mapping has to ask first.
void ask_for_huge_pages(ConstBytes mapped, std::uint64_t from, std::uint64_t to) {
  constexpr std::uint64_t huge_page = 2_MiB;
  for (std::uint64_t at = (from + huge_page - 1) / huge_page * huge_page; at < to && at + huge_page <= mapped.size();
       at += huge_page) {
    [[maybe_unused]] const std::byte touched = *static_cast<const volatile std::byte*>(&mapped[at]);
  }
}

MemfdWriter& unfinished(const std::unique_ptr<MemfdWriter>& writer) {
  if (!writer) fail(Errc::invalid_argument, "this builder has finished, or has been moved from");
  return *writer;
}

}  // namespace

MemfdWriter::MemfdWriter(std::uint64_t expected_size, Access access) : access_(access) {
  resize_memfd(memfd_, expected_size);
  expected_ = Mapping::shared(memfd_.get(), expected_size, false);
}

void MemfdWriter::append(ConstBytes bytes) {
  ask_for_huge_pages(expected_.bytes(), size_, size_ + bytes.size());
  if (access_ == Access::read) digest_.add(bytes);
  write_all(memfd_.get(), bytes, "shared memory");
  size_ += bytes.size();
}

std::shared_ptr<RegionMemory> MemfdWriter::finish() {
  std::shared_ptr<RegionMemory> memory = adopt_memfd(std::move(memfd_), size_, access_);
  if (access_ == Access::read) memory->digest = digest_.text();
  return memory;
}

}  // namespace detail

RegionBuilder::RegionBuilder(std::uint64_t expected_size)
    : writer_(std::make_unique<detail::MemfdWriter>(expected_size, Access::read)) {}
RegionBuilder::RegionBuilder(RegionBuilder&&) noexcept = default;
RegionBuilder& RegionBuilder::operator=(RegionBuilder&&) noexcept = default;
RegionBuilder::~RegionBuilder() = default;

void RegionBuilder::append(ConstBytes bytes) { detail::unfinished(writer_).append(bytes); }

Region RegionBuilder::finish(std::shared_ptr<const void> owner) && {
  std::shared_ptr<detail::RegionMemory> memory = detail::unfinished(std::exchange(writer_, nullptr)).finish();
  memory->owner = std::move(owner);
  return detail::Internal::make<Region>(std::move(memory));
}

}  // namespace longarm
