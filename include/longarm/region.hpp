#pragma once

#include <filesystem>
#include <longarm/bytes.hpp>
#include <longarm/options.hpp>
#include <memory>

namespace longarm {

namespace detail {
struct RegionMemory;
struct Internal;
}  // namespace detail

/// Memory that a `Server` can publish. Copies share it.
class LONGARM_API Region {
 public:
  /// Zeroed memory. Throws `host_limit` if the host hasn't that much available.
  static Region create(std::uint64_t size, Access access = Access::read_write);

  /// A copy of a file, which is itself never changed. A read-only copy has a digest.
  static Region load(const std::filesystem::path& file, Access access = Access::read);

  /// Memory that the program owns. Keep it alive until `Server::revoke` returns or the server has stopped.
  /// Clients reach it by rdma or tcp, never by `local`.
  template <detail::PlainData Range>
  static Region wrap(Range&& memory, Access access) {
    return wrap_bytes({std::data(memory), std::size(memory) * sizeof(*std::data(memory))}, access,
                      std::is_const_v<detail::ElementOf<Range>>);
  }

  /// The program may write these whatever the clients' access, unless it wrapped constant memory.
  [[nodiscard]] Bytes bytes() const;
  [[nodiscard]] std::uint64_t size() const { return bytes().size(); }
  [[nodiscard]] Access access() const;

  /// The XXH3-128 hash of the contents as loaded, in hex. Empty if the region has none.
  [[nodiscard]] std::string digest() const;

 private:
  friend struct detail::Internal;
  explicit Region(std::shared_ptr<detail::RegionMemory> memory) : memory_(std::move(memory)) {}
  static Region wrap_bytes(ConstBytes memory, Access access, bool constant);

  std::shared_ptr<detail::RegionMemory> memory_;
};

}  // namespace longarm
