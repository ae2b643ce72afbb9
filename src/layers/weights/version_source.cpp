#include "weights/version_source.hpp"

#include <algorithm>
#include <longarm/gpu.hpp>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/random.hpp"

namespace longarm::weights {
namespace {

/// How long a server may be silent while another could take over, or when it has failed already.
constexpr Duration holder_patience = 3s;
/// A long read is shared among the holders in parts of this size.
constexpr std::uint64_t shared_part_size = 4_MiB;
/// A publisher resets the connection of a reader that still has a dropped version open, whichever version it is
/// reading. So a lost connection is worth several tries.
constexpr unsigned most_resets = 4;

}  // namespace

/// One try at a set of extents, all in flight together.
class VersionSource::Round {
 public:
  struct Share {
    std::vector<ReplicaExtent> extents;
    std::uint64_t size = 0;
    Duration timeout{};
    std::optional<Error> error;
  };

  /// `given_up` lacks at least one holder of each file.
  Round(VersionSource& source, const std::set<Holder*>& given_up, Duration timeout)
      : source_(source), given_up_(given_up), timeout_(timeout), candidates_(source.files_.size()) {}

  void add(ReplicaExtent extent) {
    const std::vector<Holder*>& holders = candidates(extent.region);
    while (holders.size() > 1 && extent.dimensions.empty() && extent.bytes.size() > shared_part_size) {
      assign({.region = extent.region, .offset = extent.offset, .bytes = extent.bytes.first(shared_part_size)},
             holders);
      extent.offset += shared_part_size;
      extent.bytes = extent.bytes.subspan(shared_part_size);
    }
    assign(std::move(extent), holders);
  }

  std::map<Holder*, Share> run() {
    std::vector<Operation<void>> reads;
    std::vector<Share*> owners;
    for (auto& [holder, share] : shares_) {
      const WaitOptions options{.timeout = share.timeout};
      std::vector<Extent> plain;
      for (const ReplicaExtent& extent : share.extents) {
        if (extent.dimensions.empty()) {
          plain.push_back({extent.offset, extent.bytes});
        } else {
          reads.push_back(holder->region.async_read_strided(extent.offset, extent.dimensions, extent.bytes, options));
        }
      }
      if (!plain.empty()) reads.push_back(holder->region.async_read_many(plain, options));
      owners.resize(reads.size(), &share);
    }
    source_.waiter_.wait_for_all(std::span(reads));
    for (std::size_t i = 0; i < reads.size(); ++i) {
      const Result<void> result = reads[i].result();
      if (!result && (!owners[i]->error || result.error().errc() == Errc::stale)) owners[i]->error = result.error();
    }
    return std::move(shares_);
  }

 private:
  const std::vector<Holder*>& candidates(std::size_t file) {
    std::vector<Holder*>& best = candidates_[file];
    if (!best.empty()) return best;
    std::map<unsigned, std::vector<Holder*>> by_failures;
    std::size_t usable = 0;
    for (Holder& holder : source_.files_[file]) {
      if (given_up_.contains(&holder)) continue;
      by_failures[holder.failures].push_back(&holder);
      ++usable;
    }
    best = by_failures.begin()->second;
    if (best.size() > 1) std::rotate(best.begin(), best.begin() + random_id() % best.size(), best.end());
    const bool is_patient = usable == 1 && by_failures.begin()->first == 0;
    for (Holder* holder : best) shares_[holder].timeout = is_patient ? timeout_ : std::min(timeout_, holder_patience);
    return best;
  }

  void assign(ReplicaExtent extent, const std::vector<Holder*>& holders) {
    Share& share = shares_[*std::min_element(holders.begin(), holders.end(),
                                             [&](Holder* a, Holder* b) { return shares_[a].size < shares_[b].size; })];
    share.size += extent.bytes.size();
    if (is_on_gpu(extent.bytes)) share.timeout = timeout_;  // A busy stream is no fault of the holder's.
    share.extents.push_back(std::move(extent));
  }

  VersionSource& source_;
  const std::set<Holder*>& given_up_;
  Duration timeout_;
  std::vector<std::vector<Holder*>> candidates_;  // By file.
  std::map<Holder*, Share> shares_;
};

VersionSource::VersionSource(std::string name, const std::vector<std::vector<RemoteRegion>>& files, Duration timeout,
                             Waiter waiter)
    : name_(std::move(name)), timeout_(timeout), waiter_(std::move(waiter)), files_(files.size()) {
  for (std::size_t file = 0; file < files.size(); ++file) {
    for (const RemoteRegion& region : files[file]) {
      files_[file].emplace_back(region);
      if (transport_ == Transport::local) transport_ = region.transport();
    }
  }
}

void VersionSource::read(std::span<ReplicaExtent> extents, const WaitOptions& options) {
  std::vector<ReplicaExtent> left(std::make_move_iterator(extents.begin()), std::make_move_iterator(extents.end()));
  std::set<Holder*> given_up;
  std::map<Holder*, unsigned> resets;
  while (!left.empty()) {
    Round round(*this, given_up, options.timeout.value_or(timeout_));
    for (ReplicaExtent& extent : std::exchange(left, {})) round.add(std::move(extent));
    for (auto& [holder, share] : round.run()) {
      if (!share.error) {
        holder->failures = 0;
        continue;
      }
      ++holder->failures;
      if (share.error->errc() != Errc::connection_lost || ++resets[holder] == most_resets) given_up.insert(holder);
      const std::size_t file = share.extents.front().region;
      if (std::all_of(files_[file].begin(), files_[file].end(), [&](Holder& h) { return given_up.contains(&h); })) {
        const bool dropped = share.error->errc() == Errc::stale;
        fail(share.error->errc(), "cannot read rank {} of {}: {}{}", file, name_, share.error->what(),
             dropped ? "; load a newer version, or raise the publisher's keep" : "");
      }
      std::move(share.extents.begin(), share.extents.end(), std::back_inserter(left));
    }
  }
}

std::shared_ptr<std::byte> VersionSource::view(std::size_t) {
  fail(Errc::not_supported, "{} can't be viewed in place, because a publisher reuses its memory; load a copy", name_);
}

}  // namespace longarm::weights
