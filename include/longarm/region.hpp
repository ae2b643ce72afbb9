#pragma once

#include <filesystem>
#include <longarm/buffer.hpp>
#include <longarm/bytes.hpp>
#include <longarm/options.hpp>
#include <memory>

namespace longarm {

namespace detail {
struct RegionMemory;
class MemfdWriter;
struct Internal;
}  // namespace detail

/// Memory that a `Server` can publish. Copies share it.
class LONGARM_API Region {
 public:
  /// Zeroed memory. Throws `host_limit` if the host hasn't that much available.
  static Region create(std::uint64_t size, Access access = Access::read_write);

  /// Zeroed memory of a GPU, counted as in `gpus`. Throws `no_device`, or `device_limit` if it hasn't that much free.
  static Region create_on_gpu(unsigned gpu, std::uint64_t size, Access access = Access::read_write);

  /// A copy of a file, which is itself never changed. A read-only copy has a digest.
  /// A file that changes meanwhile is read again; the third time gives `corrupt`.
  static Region load(const std::filesystem::path& file, Access access = Access::read);

  /// The file's page cache itself, read-only: no copy, and ready at once. It has no digest until `set_digest`.
  /// Once the file is changed or cut short, reads of the region fail. Replacing the file by a rename does no harm.
  static Region map(const std::filesystem::path& file);

  /// As `map`, but the file is mapped and registered only while a client has it open, so such regions may be more than
  /// the host has memory or descriptors for. Leave the file at this path, unchanged, until `owner` is released, which
  /// is as for `wrap`. It has no `bytes()`.
  static Region map_when_open(const std::filesystem::path& file, std::shared_ptr<const void> owner = {});

  /// Memory that the program owns. Clients reach it by rdma or tcp, and by `local` only if it is `on_gpu`.
  /// For that kind, this waits for the work that is queued on its stream.
  ///
  /// With no `owner`, keep it alive until `Server::revoke` returns or the server has stopped. An `owner` is released,
  /// on any thread, once the last copy of the region has gone and no client or device can touch the bytes.
  template <detail::PlainData Range>
    requires(!detail::TemporaryData<Range>)
  static Region wrap(Range&& memory, Access access, std::shared_ptr<const void> owner = {}) {
    if constexpr (std::is_same_v<std::remove_cvref_t<Range>, Buffer>) {
      if (!owner) owner = std::make_shared<Buffer>(memory);
    }
    return wrap_bytes({std::data(memory), std::size(memory) * sizeof(*std::data(memory))}, access,
                      std::is_const_v<detail::ElementOf<Range>>, std::move(owner));
  }

  /// The program may write these whatever the clients' access, unless they are a mapped file or constant memory.
  /// On a GPU, they are on CUDA's default stream.
  [[nodiscard]] Bytes bytes() const;
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Access access() const;

  /// The XXH3-128 hash of the contents as loaded or at `set_digest`, in hex. Empty if the region has none.
  [[nodiscard]] std::string digest() const;
  /// Gives a read-only region that the program has filled the digest of its present contents, so that replicas and
  /// copies can share the work of serving it. Call it before `publish`, and leave the bytes alone while it is served.
  void set_digest() const;
  /// The same, for a program that has hashed the bytes already.
  void set_digest(std::string_view digest) const;
  /// Writes its host memory to a file. A kill or a power cut leaves the old file or the new one, whole.
  void save(const std::filesystem::path& path) const;
  /// Has `longarm sync` and `read` make its file executable. `load` and `map` take this from the file. Call it before
  /// `publish`.
  void set_executable(bool executable) const;

 private:
  friend struct detail::Internal;
  explicit Region(std::shared_ptr<detail::RegionMemory> memory) : memory_(std::move(memory)) {}
  static Region wrap_bytes(ConstBytes memory, Access access, bool constant, std::shared_ptr<const void> owner);

  std::shared_ptr<detail::RegionMemory> memory_;
};

/// Makes a read-only region with a digest, from bytes that come a little at a time.
class LONGARM_API RegionBuilder {
 public:
  /// A size that is known beforehand lets the region have huge pages. More or less may be appended.
  explicit RegionBuilder(std::uint64_t expected_size = 0);
  RegionBuilder(RegionBuilder&&) noexcept;
  RegionBuilder& operator=(RegionBuilder&&) noexcept;
  ~RegionBuilder();

  /// Of host memory.
  void append(ConstBytes bytes);
  /// `owner` is released with the region's memory.
  [[nodiscard]] Region finish(std::shared_ptr<const void> owner = {}) &&;

 private:
  std::unique_ptr<detail::MemfdWriter> writer_;
};

}  // namespace longarm
