#include <longarm/replicas.hpp>
#include <set>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memory/region_memory.hpp"
#include "replica/chain.hpp"
#include "replica/replica_reader.hpp"

namespace longarm {
namespace detail {
namespace {

/// Pinning a copy a span at a time keeps it from counting twice against the locked-memory limit.
constexpr std::size_t pinned_span = 64_MiB;
/// Forming a chain takes longer than copying this much.
constexpr std::uint64_t least_for_chain = 1_MiB;

class Copier {
 public:
  Copier(const Client& client, std::string_view location, const CopyOptions& options)
      : client_(client), options_(options), reader_(client, location, {.wait = options.wait}) {
    make_parts(location);
    const bool all_digested =
        std::none_of(parts_.begin(), parts_.end(), [](const CopyPart& part) { return part.source.digest.empty(); });
    if (all_digested && total_ > least_for_chain) join_chain();
  }

  std::map<std::string, Region> run() {
    std::vector<std::string> digests;
    digests.reserve(parts_.size());
    for (const CopyPart& part : parts_) digests.push_back(copy_and_check(part));
    chain_.reset();  // The parent lingers until its followers have left.
    if (relay_) relay_->linger();
    relay_.reset();

    std::map<std::string, Region> regions;
    for (const CopyPart& part : parts_) {
      Internal::memory(part.memory)->digest = digests[part.index];  // Only now that no relay shows it.
      regions.emplace(part.source.name.substr(reader_.contents().name.size()), part.memory);
    }
    return regions;
  }

 private:
  void make_parts(std::string_view location) {
    const std::uint64_t room = available_memory();
    for (const RegionInfo& region : reader_.contents().regions) {
      if (region.size > room - total_) {
        fail(Errc::host_limit, "a copy of {} needs {} or more, but only {} of memory is available", quote(location),
             format_size(std::max(region.size, total_ + region.size)), format_size(room));
      }
      total_ += region.size;
    }
    std::uint64_t start = 0;
    for (const RegionInfo& region : reader_.contents().regions) {
      parts_.push_back({parts_.size(), start, region, Region::create(region.size, Access::read)});
      start += region.size;
    }
  }

  /// Copiers meet under a hidden service name that stands for the contents, whatever those are called.
  void join_chain() {
    Digest contents;
    for (const CopyPart& part : parts_) contents.add(fmt::format("{} {}\n", part.source.digest, part.source.size));
    const std::string service = "longarm.copy1." + contents.text();
    try {
      if (!options_.listen.empty()) relay_.emplace(relay_options(service), parts_);
    } catch (const Error& error) {
      if (error.errc() == Errc::invalid_argument) throw;
      log(LogLevel::warning, "copying without passing the bytes on to others: {}", error.what());
    }
    chain_.emplace(client_, service, relay_ ? relay_->server_id() : 0, total_);
  }

  [[nodiscard]] ServerOptions relay_options(const std::string& service) const {
    std::set<std::string> free_ports;
    for (const std::string& address : options_.listen) {
      free_ports.insert(HostAndPort{HostAndPort::parse(address).host, 0}.to_string());
    }
    const ClientOptions& own = Internal::options(client_);
    return {.listen = {free_ports.begin(), free_ports.end()},
            .token = own.token,
            .allow_anyone = options_.allow_anyone,
            .name = service,
            .registry = own.registry,
            .transport = own.transport,
            .threads = 1,
            .max_clients = 32,
            .limits = own.limits};
  }

  /// Returns its digest.
  std::string copy_and_check(const CopyPart& part) {
    std::string digest = copy(part);
    if (part.source.digest.empty() || digest == part.source.digest) return digest;
    if (chain_) {
      log(LogLevel::warning, "region {} arrived damaged; copying it again without other copiers",
          quote(part.source.name));
      chain_.reset();
      relay_.reset();  // It has offered the damaged bytes.
      digest = copy(part);
    }
    if (digest == part.source.digest) return digest;
    fail(Errc::corrupt, "region {} arrived with digest {} instead of {}; a server has changed it since loading it",
         quote(part.source.name), digest, printable(part.source.digest));
  }

  /// Returns the digest of what arrived.
  std::string copy(const CopyPart& part) {
    Digest digest;
    const Bytes memory = part.memory.bytes();
    for (std::size_t offset = 0; offset < memory.size();) {
      const std::size_t end = std::min(memory.size(), offset + pinned_span);
      const Buffer pinned = try_to_pin(memory.subspan(offset, end - offset));
      while (offset < end) offset += read_some(part, offset, memory.subspan(offset, end - offset), digest);
    }
    return digest.text();
  }

  /// Reads until `into` is full, the chain chooses another place or a relay fails.
  std::size_t read_some(const CopyPart& part, std::size_t offset, Bytes into, Digest& digest) {
    const auto choose = [&](std::size_t arrived) {
      return chain_ ? chain_->choose(part.start + offset + arrived) : nullptr;
    };
    const std::shared_ptr<RelayLink> from = choose(0);
    bool switching = false;
    std::size_t hashed = 0;
    const Watcher watcher = [&](std::size_t arrived) {
      if (relay_) relay_->offer(part.start + offset + arrived);
      digest.add(into.subspan(hashed, arrived - hashed));
      hashed = arrived;
      if (options_.progress) options_.progress(part.start + offset + arrived, total_);
      switching = switching || choose(arrived) != from;
      return !switching;
    };
    const std::size_t arrived =
        from ? from->read(part, offset, into, watcher) : reader_.read(part.source, offset, into, {}, watcher);
    if (arrived > hashed) watcher(arrived);
    if (switching) chain_->switched(part.start + offset + arrived);
    return arrived;
  }

  /// Memory that can't be pinned is still filled, through the client's own buffers.
  [[nodiscard]] Buffer try_to_pin(Bytes memory) const {
    if (memory.size() <= piece_size) return {};
    try {
      return client_.pin(memory);
    } catch (const Error& error) {
      log(LogLevel::debug, "copying into memory that isn't pinned: {}", error.what());
      return {};
    }
  }

  const Client& client_;
  const CopyOptions& options_;
  ReplicaReader reader_;
  std::vector<CopyPart> parts_;
  std::uint64_t total_ = 0;
  std::optional<Relay> relay_;
  std::optional<Chain> chain_;
};

}  // namespace
}  // namespace detail

std::map<std::string, Region> copy_regions(const Client& client, std::string_view location,
                                           const CopyOptions& options) {
  return detail::Copier(client, location, options).run();
}

}  // namespace longarm
