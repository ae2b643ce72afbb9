#include <longarm/replicas.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "replica/replica_reader.hpp"

namespace longarm {
namespace {

using replica::Contents;
using replica::ReplicaReader;

std::size_t index_among(const Contents& contents, const RegionInfo& region) {
  const RegionInfo* found = replica::find_region(contents.regions, region.name);
  if (found == nullptr || !replica::same_contents(*found, region)) {
    fail(Errc::invalid_argument, "region {} is not one of these replicas' regions(), which are {}", quote(region.name),
         name_some(contents.regions, &RegionInfo::name));
  }
  return static_cast<std::size_t>(found - contents.regions.data());
}

/// The region itself, if it is open and has no other source, so that a read needs no sharing out.
const RemoteRegion* sole_source_of(const ReplicaReader& reader, const RegionInfo& region) {
  const Contents& contents = reader.contents();
  const RegionInfo& first = contents.regions[0];
  const bool sole = !reader.is_spread(0) && region.name == first.name && replica::same_contents(first, region);
  return sole ? &*contents.origin.first : nullptr;
}

}  // namespace

Replicas::Replicas(const Client& client, std::string_view location, OpenOptions options)
    : reader_(std::make_shared<ReplicaReader>(replica::find_contents(client, location, options).wait())) {}

const Client& Replicas::client() const { return reader_->client(); }

Operation<Replicas> Replicas::async_open(const Client& client, std::string_view location, OpenOptions options) {
  Contents contents = co_await replica::find_contents(client, location, options);
  co_return Replicas(std::make_shared<ReplicaReader>(std::move(contents)));
}

const std::vector<RegionInfo>& Replicas::regions() const { return reader_->contents().regions; }

std::uint64_t Replicas::id() const { return reader_->contents().id; }

Transport Replicas::transport() const { return reader_->contents().origin.first->transport(); }

std::string Replicas::fallback_reason() const { return reader_->contents().origin.first->fallback_reason(); }

void Replicas::read(const RegionInfo& region, std::uint64_t offset, Bytes into, WaitOptions options) const {
  if (const RemoteRegion* sole = sole_source_of(*reader_, region)) return sole->read(offset, into, options);
  async_read_strided(region, offset, {}, into, options).wait();
}

Operation<void> Replicas::async_read(const RegionInfo& region, std::uint64_t offset, Bytes into,
                                     WaitOptions options) const {
  const RemoteRegion* sole = sole_source_of(*reader_, region);
  return sole != nullptr ? sole->async_read(offset, into, options)
                         : async_read_strided(region, offset, {}, into, options);
}

void Replicas::read_strided(const RegionInfo& region, std::uint64_t offset, const std::vector<Stride>& dimensions,
                            Bytes into, WaitOptions options) const {
  async_read_strided(region, offset, dimensions, into, options).wait();
}

Operation<void> Replicas::async_read_strided(const RegionInfo& region, std::uint64_t offset,
                                             const std::vector<Stride>& dimensions, Bytes into,
                                             WaitOptions options) const {
  std::vector<ReplicaExtent> extents(1);
  extents[0] = {index_among(reader_->contents(), region), offset, into, dimensions};
  Operation<void> reading = reader_->read(std::move(extents), options);
  co_await reading;
}

void Replicas::read_many(std::span<const ReplicaExtent> extents, WaitOptions options) const {
  async_read_many(extents, options).wait();
}

Operation<void> Replicas::async_read_many(std::span<const ReplicaExtent> extents, WaitOptions options) const {
  return reader_->read({extents.begin(), extents.end()}, options);
}

RemoteRegion Replicas::open(const RegionInfo& region, WaitOptions options) const {
  return reader_->open(index_among(reader_->contents(), region), options);
}

void Replicas::close() const { reader_->close().wait(); }

}  // namespace longarm
