#include "weights/publisher.hpp"

#include <longarm/gpu.hpp>
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "weights/convert.hpp"

namespace longarm::weights {
namespace {

void check_publisher(std::string_view name, const PublisherOptions& options) {
  check_name("publisher", name);
  const std::size_t longest = max_name_size - (version_folder_name("", UINT64_MAX) + '/' + rank_file_name({})).size();
  if (name.size() > longest || name.ends_with('/')) {
    fail(Errc::invalid_argument, "a publisher's name has at most {} bytes and no final slash, unlike {}", longest,
         quote(name));
  }
  if (options.world_size > max_world_size || options.rank >= options.world_size) {
    fail(Errc::invalid_argument,
         "rank is {} and world_size {}, but a rank is below the world_size, which is at most {}", options.rank,
         options.world_size, max_world_size);
  }
  if (options.keep == 0) fail(Errc::invalid_argument, "keep is 0, but a publisher keeps at least 1 version");
  if (!options.run.empty()) check_name("run", options.run);
  if (!options.dtype.empty() && !is_convertible(options.dtype))
    fail(Errc::invalid_argument, "dtype is {}, but floats can be cast only to a float type, such as BF16",
         quote(options.dtype));
}

}  // namespace

Publisher::Publisher(Server& server, std::string_view name, const PublisherOptions& options)
    : server_(server),
      name_(name),
      rank_{options.rank, options.world_size},
      keep_(options.keep),
      join_timeout_(options.timeout),
      while_waiting_(options.while_waiting),
      id_(random_id()),
      may_differ_(options.may_differ),
      dtype_(options.dtype),
      makes_patches_(options.patches),
      hold_(std::make_shared<VersionHold>(rank_)) {
  check_publisher(name, options);
  stamp_.run = options.run;
  stamp_.started = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (!stamp_.run.empty() || rank_.index != 0) return;
  stamp_.run = fmt::format("{:016x}", id_);
  if (rank_.world_size > 1) host_ = RunHost::start(server, name, stamp_, rank_.world_size);
}

std::uint64_t Publisher::publish(std::span<const ConstTensor> tensors, const PublishOptions& options) {
  Snapshot snapshot(tensors, options.metadata, rank_, dtype_);
  std::unique_lock lock(mutex_);
  if (stamp_.run.empty() && !closed_) {
    lock.unlock();  // Joining runs the program's `while_waiting`.
    std::string run = join_run(server_, name_, rank_, id_, join_timeout_, while_waiting_);
    lock.lock();
    if (stamp_.run.empty()) stamp_.run = std::move(run);
  }
  if (closed_) fail(Errc::closed, "the publisher of {} has been closed", quote(name_));
  Stamp stamp = stamp_;
  stamp.version = options.version == 0 ? stamp_.version + 1 : options.version;
  if (stamp.version <= stamp_.version) {
    fail(Errc::invalid_argument, "version {} of {} must be more than the last one, {}", stamp.version, quote(name_),
         stamp_.version);
  }
  snapshot.set_stamp(stamp, may_differ_);

  if (held_ && !hold_->retire(held_->version, Clock::now())) revoke(*std::exchange(held_, {}));
  // The newest version stays while the next is written, even with a `keep` of 1.
  if (kept_.size() == std::max(keep_, 2U)) drop_oldest();
  if (spare_ && !snapshot.fits(*spare_)) spare_.reset();
  const SnapshotMemory memory = spare_ ? *std::exchange(spare_, {}) : snapshot.allocate();
  const bool has_base = makes_patches_ && !kept_.empty() && newest_entries_ == snapshot.entries();
  snapshot.write(memory, has_base ? &patch_writer_ : nullptr, has_base ? kept_.back().memory.file.bytes() : Bytes());
  if (has_base) add_patch(stamp.version, memory.file);
  if (makes_patches_ && !has_base) newest_entries_ = snapshot.entries();

  if (stamp_.version == 0) {
    revoke_leftovers();
    VersionHold::serve(server_, name_, rank_, hold_);
  }
  // Before it is served, so that after a failure it is dropped in its turn, and its number isn't used again.
  stamp_ = stamp;
  kept_.push_back({stamp.version, memory});
  const std::map<std::string, Region> files{{rank_file_name(rank_), memory.file},
                                            {digests_file_name(rank_), memory.digests}};
  server_.update_folder(version_folder_name(name_, stamp.version), files);
  server_.update_folder(name_, files);
  if (kept_.size() > keep_) drop_oldest();
  return stamp.version;
}

void Publisher::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  if (host_) host_->close();
  while (!kept_.empty()) drop_oldest();
  if (held_) revoke(*std::exchange(held_, {}));
  while (!patches_.empty()) drop_oldest_patch();
  spare_.reset();
  patch_writer_ = {};
}

void Publisher::revoke(const Kept& kept) {
  // The digests go first, since a folder that had nothing else wouldn't look like a publisher's.
  server_.revoke(kept.memory.digests);
  server_.revoke(kept.memory.file);
}

void Publisher::drop_oldest() {
  const Kept& oldest = kept_.front();
  if (hold_->retire(oldest.version, Clock::now())) {
    if (held_) revoke(*held_);
    held_ = oldest;
  } else {
    revoke(oldest);
    spare_ = oldest.memory;
  }
  kept_.pop_front();
}

void Publisher::add_patch(std::uint64_t version, const Region& file) {
  constexpr std::size_t most_patches = 16;
  const ConstBytes patch = patch_writer_.finish(kept_.back().version, kept_.back().memory.file.digest(), file.digest());
  // Those before a gap lead nowhere.
  while (!patches_.empty() &&
         (patch.empty() || patches_.size() == most_patches || patch_bytes_ + patch.size() > file.size() / 2))
    drop_oldest_patch();
  if (patch.empty()) return;
  const Region region = Region::create(patch.size(), Access::read);
  copy_bytes(region.bytes(), patch);
  region.set_digest();
  patches_.push_back(region);
  patch_bytes_ += region.size();
  server_.publish(join_names(version_folder_name(name_, version), patch_file_name(rank_)), region);
}

void Publisher::drop_oldest_patch() {
  server_.revoke(patches_.front());
  patch_bytes_ -= patches_.front().size();
  patches_.pop_front();
}

void Publisher::revoke_leftovers() {
  for (const RegionInfo& region : server_.status().regions) {
    if (!region.name.starts_with(name_ + '@')) continue;
    const std::size_t slash = region.name.find_first_not_of("0123456789", name_.size() + 1);
    if (slash == std::string::npos || region.name[slash] != '/') continue;
    const std::string file = region.name.substr(slash + 1);
    const std::optional<Rank> old = rank_of_file(file.substr(0, file.find('.')) + ".safetensors");
    if (!old || (old->world_size == rank_.world_size && old->index != rank_.index)) continue;
    if (file != rank_file_name(*old) && file != digests_file_name(*old) && file != patch_file_name(*old)) continue;
    server_.revoke(region.name);
  }
}

}  // namespace longarm::weights
