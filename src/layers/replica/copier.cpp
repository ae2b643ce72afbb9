#include <algorithm>
#include <longarm/replicas.hpp>
#include <set>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/waiting.hpp"
#include "replica/copy_stream.hpp"

namespace longarm {
namespace replica {
namespace {

/// How often a region with no digest is read before it counts as changing all the time.
constexpr int most_readings = 4;
/// Forming a chain takes longer than copying this much.
constexpr std::uint64_t least_for_chain = 1_MiB;

class Copier {
 public:
  Copier(const Client& client, std::string_view location, const CopyOptions& options,
         const std::function<void()>& while_waiting)
      : client_(client),
        options_(options),
        reader_(std::make_shared<ReplicaReader>(
            wait_calling(while_waiting, find_contents(client, location, {.wait = options.wait})))) {
    make_parts(location);
    const bool all_digested =
        std::none_of(parts_.begin(), parts_.end(), [](const CopyPart& part) { return part.source.digest.empty(); });
    if (all_digested && total_ > least_for_chain) join_chain();
  }

  std::map<std::string, Region> run() {
    digests_.resize(parts_.size());
    for (std::size_t next = 0; next < parts_.size();) next = copy_from(next);
    confirm_undigested();
    chain_.reset();  // The parent lingers until its followers have left.
    if (relay_) relay_->linger(client_);
    relay_.reset();

    std::map<std::string, Region> regions;
    for (const CopyPart& part : parts_) {
      part.memory.set_digest(digests_[part.index]);  // Only now that no relay shows it.
      regions.emplace(part.source.name.substr(reader_->contents().name.size()), part.memory);
    }
    return regions;
  }

 private:
  void make_parts(std::string_view location) {
    const std::uint64_t room = available_memory();
    for (const RegionInfo& region : reader_->contents().regions) {
      if (region.size > room - total_) {
        fail(Errc::host_limit, "a copy of {} needs {} or more, but only {} of memory is available", quote(location),
             format_size(std::max(region.size, total_ + region.size)), format_size(room));
      }
      total_ += region.size;
    }
    std::uint64_t start = 0;
    for (const RegionInfo& region : reader_->contents().regions) {
      parts_.push_back({parts_.size(), start, region, Region::create(region.size, Access::read)});
      parts_.back().memory.set_executable(region.executable);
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
    chain_.emplace(client_, service, relay_ ? relay_->server_id() : 0, parts_);
  }

  [[nodiscard]] ServerOptions relay_options(const std::string& service) const {
    std::set<std::string> free_ports;
    for (const std::string& address : options_.listen) {
      free_ports.insert(HostAndPort{HostAndPort::parse(address).host, 0}.to_string());
    }
    const ClientOptions& own = client_.options();
    return {.listen = {free_ports.begin(), free_ports.end()},
            .token = own.token,
            .allow_anyone = options_.allow_anyone,
            .name = service,
            .registry = own.registry,
            .transport = own.transport,
            .threads = 1,
            .max_clients = 32,
            .limits = own.limits,
            .network = own.network,
            .encrypt = own.encrypt};
  }

  /// Copies the parts from `first` on. Returns the one to start again from, or their count if all are right.
  std::size_t copy_from(std::size_t first) {
    const CopyPart* damaged = nullptr;
    const auto on_progress = [&](std::uint64_t copied) {
      if (relay_) relay_->offer(copied);
      if (options_.progress) options_.progress(copied, total_);
    };
    const auto on_part = [&](const CopyPart& part, const std::string& digest) {
      digests_[part.index] = digest;
      if (!part.source.digest.empty() && digest != part.source.digest) damaged = &part;
      return damaged == nullptr;
    };
    CopyStream(*reader_, chain_ ? &*chain_ : nullptr, parts_, first, parts_.size(), {on_progress, on_part}).run();
    if (damaged == nullptr) return parts_.size();
    if (!chain_) {
      fail(Errc::corrupt, "region {} arrived with digest {} instead of {}; a server has changed it since loading it",
           quote(damaged->source.name), digests_[damaged->index], printable(damaged->source.digest));
    }
    log(LogLevel::warning, "region {} arrived damaged; copying it again without other copiers",
        quote(damaged->source.name));
    chain_.reset();
    relay_.reset();  // It has offered the damaged bytes.
    return damaged->index;
  }

  /// A region with no digest may be written while it is read. Two readings in a row that agree show that it wasn't.
  void confirm_undigested() {
    for (int reading = 2;; ++reading) {
      const CopyPart* changed = read_undigested_again();
      if (changed == nullptr) return;
      if (reading < most_readings) continue;
      fail(Errc::corrupt, "region {} changed each of the {} times that it was read; copy it while nobody writes it",
           quote(changed->source.name), most_readings);
    }
  }

  /// Returns one that has changed, if any has.
  const CopyPart* read_undigested_again() {
    const CopyPart* changed = nullptr;
    const auto on_progress = [&](std::uint64_t) {
      if (options_.progress) options_.progress(total_, total_);
    };
    const auto on_part = [&](const CopyPart& part, const std::string& digest) {
      if (std::exchange(digests_[part.index], digest) != digest) changed = &part;
      return true;
    };
    for (std::size_t first = 0, end = 0; first < parts_.size(); first = ++end) {
      while (end < parts_.size() && parts_[end].source.digest.empty()) ++end;
      if (first < end) CopyStream(*reader_, nullptr, parts_, first, end, {on_progress, on_part}).run();
    }
    return changed;
  }

  const Client& client_;
  const CopyOptions& options_;
  std::shared_ptr<ReplicaReader> reader_;
  std::vector<CopyPart> parts_;
  std::vector<std::string> digests_;  // Of what the parts hold.
  std::uint64_t total_ = 0;
  std::optional<Relay> relay_;
  std::optional<CopyChain> chain_;
};

}  // namespace
}  // namespace replica

std::map<std::string, Region> copy_regions(const Client& client, std::string_view location,
                                           const CopyOptions& options) {
  return replica::Copier(client, location, options, nullptr).run();
}

Operation<std::map<std::string, Region>> async_copy_regions(const Client& client, std::string_view location,
                                                            const CopyOptions& options) {
  return run_on_own_client<std::map<std::string, Region>>(
      client, [location = std::string(location), options](const Client& own, const std::function<void()>& check) {
        CopyOptions checking = options;
        checking.progress = [&](std::uint64_t copied, std::uint64_t total) {
          check();
          if (options.progress) options.progress(copied, total);
        };
        return replica::Copier(own, location, checking, check).run();
      });
}

}  // namespace longarm
