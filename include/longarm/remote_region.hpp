#pragma once

#include <longarm/bytes.hpp>
#include <longarm/operation.hpp>
#include <longarm/options.hpp>
#include <longarm/status.hpp>

namespace longarm {

class Client;

namespace detail {
class OpenRegion;
}

/// Local memory, and the offset in a region that it is read from or written to.
struct Extent {
  std::uint64_t offset = 0;
  Bytes bytes;
};

/// An `Extent` that is only written to a region.
struct ConstExtent {
  std::uint64_t offset = 0;
  ConstBytes bytes;
};

/// One dimension of a strided transfer: `count` steps, `stride` bytes apart in the region.
struct Stride {
  std::uint64_t count = 0;
  std::uint64_t stride = 0;
};

/// A region that is open on a server. Copies share it, and the last one closes it.
///
/// Keep an operation's memory alive and untouched until it ends; its other arguments are copied.
/// A range past the end fails with `out_of_range` and a write to a read-only region with `access_denied`,
/// both before anything is sent. After any other error, a write may have landed in part.
class LONGARM_API RemoteRegion {
 public:
  [[nodiscard]] Client client() const;
  [[nodiscard]] const RegionInfo& info() const;
  [[nodiscard]] std::uint64_t size() const { return info().size; }
  /// `local`, `rdma` or `tcp`.
  [[nodiscard]] Transport transport() const;
  /// Why `automatic` did not get a transport that it prefers. Empty if it did.
  [[nodiscard]] std::string fallback_reason() const;

  void read(std::uint64_t offset, Bytes into, WaitOptions options = {}) const;
  Operation<void> async_read(std::uint64_t offset, Bytes into, WaitOptions options = {}) const;

  /// Succeeds only when the bytes are in the server's memory.
  void write(std::uint64_t offset, ConstBytes from, WaitOptions options = {}) const;
  Operation<void> async_write(std::uint64_t offset, ConstBytes from, WaitOptions options = {}) const;

  /// Many extents as one operation: the fast path for small ones. Neighbours that adjoin on both sides merge.
  void read_many(std::span<const Extent> extents, WaitOptions options = {}) const;
  Operation<void> async_read_many(std::span<const Extent> extents, WaitOptions options = {}) const;
  void write_many(std::span<const Extent> extents, WaitOptions options = {}) const;
  Operation<void> async_write_many(std::span<const Extent> extents, WaitOptions options = {}) const;
  void write_many(std::span<const ConstExtent> extents, WaitOptions options = {}) const;
  Operation<void> async_write_many(std::span<const ConstExtent> extents, WaitOptions options = {}) const;

  /// Packs a slice of a tensor into `into`. `dimensions` go from the outermost to the innermost, and each
  /// step of the innermost reads one run of `into.size()` divided by the product of the counts.
  void read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, Bytes into,
                    WaitOptions options = {}) const;
  Operation<void> async_read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, Bytes into,
                                     WaitOptions options = {}) const;

  /// The reverse: spreads the packed bytes of `from` over a slice.
  void write_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, ConstBytes from,
                     WaitOptions options = {}) const;
  Operation<void> async_write_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, ConstBytes from,
                                      WaitOptions options = {}) const;

  /// On `local`, the region's `size()` bytes with no copy, mapped for as long as the pointer lives. Writes to them stay
  /// private, but a page that hasn't been written shows the server's later changes, even after a revoke.
  /// Fails with `not_supported` on another transport, and for a mapped file.
  [[nodiscard]] std::shared_ptr<std::byte> view(WaitOptions options = {}) const;

  // Atomics act on 8 aligned bytes of a writable region, agree across transports and with the server's own
  // `std::atomic_ref`, and give the value that was there before.
  std::uint64_t fetch_add(std::uint64_t offset, std::uint64_t amount, WaitOptions options = {}) const;
  Operation<std::uint64_t> async_fetch_add(std::uint64_t offset, std::uint64_t amount, WaitOptions options = {}) const;
  std::uint64_t compare_exchange(std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
                                 WaitOptions options = {}) const;
  Operation<std::uint64_t> async_compare_exchange(std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
                                                  WaitOptions options = {}) const;

  /// Closes it now, whatever copies remain. When it returns, its operations have ended, with `cancelled` if they
  /// weren't done; later ones fail with `closed`.
  void close() const;

 private:
  friend struct detail::Internal;
  explicit RemoteRegion(detail::Handle<detail::OpenRegion> region) : handle_(std::move(region)) {}

  detail::Handle<detail::OpenRegion> handle_;
};

}  // namespace longarm
