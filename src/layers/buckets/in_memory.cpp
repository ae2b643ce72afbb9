#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"
#include "buckets/storage.hpp"

namespace longarm::buckets {
namespace {

class MemoryDraft final : public Draft {
 public:
  MemoryDraft(std::shared_ptr<Contents> contents, std::uint64_t likely_size, bool executable)
      : contents_(std::move(contents)), builder_(likely_size), executable_(executable) {}

  void append(ConstBytes bytes) override { builder_.append(bytes); }
  Region finish() override {
    const Region region = std::move(builder_).finish(contents_);
    region.set_executable(executable_);
    return region;
  }

 private:
  std::shared_ptr<Contents> contents_;
  RegionBuilder builder_;
  bool executable_;
};

class Memory final : public Storage {
 public:
  Files load(const std::shared_ptr<Ledger>& /*ledger*/) override { return {}; }
  void check_room(std::uint64_t bytes) const override {
    if (bytes < 512_KiB) return;  // Asking costs more than a small file.
    if (const std::uint64_t available = available_memory(); bytes > available) {
      fail(Errc::host_limit,
           "the upload needs {}, but the server has only {} of memory available; give the bucket a dir",
           format_size(bytes), format_size(available));
    }
  }
  std::unique_ptr<Draft> draft(std::shared_ptr<Contents> contents, std::uint64_t likely_size,
                               bool executable) override {
    return std::make_unique<MemoryDraft>(std::move(contents), likely_size, executable);
  }
  std::unique_ptr<Change> prepare(const Files& /*files*/) override { return nullptr; }
};

}  // namespace

std::unique_ptr<Storage> in_memory() { return std::make_unique<Memory>(); }

}  // namespace longarm::buckets
