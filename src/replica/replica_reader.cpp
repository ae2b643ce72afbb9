#include "replica/replica_reader.hpp"

#include <longarm/replicas.hpp>
#include <random>
#include <set>

#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace longarm {
namespace detail {
namespace {

constexpr std::size_t most_replicas = 16;
/// A replica that is silent for this long loses its pieces to the others.
constexpr Duration replica_patience = 3s;
/// How long a read looks for a replica when it has none left.
constexpr Duration search_time = 5s;
/// How long a replica that failed, or has other contents, is left alone while there are others.
constexpr Duration shun_time = 5s;

}  // namespace

/// One read, from its first piece to its last.
class ReplicaReader::Read {
 public:
  Read(ReplicaReader& reader, const RegionInfo& region, std::uint64_t offset, Bytes into, Duration timeout)
      : reader_(reader),
        spread_(!reader.contents_.service.empty() && !region.digest.empty()),
        sources_(spread_ ? reader.replicas_ : reader.sole_source_),
        region_(region),
        offset_(offset),
        into_(into),
        timeout_(timeout),
        patience_(spread_ ? std::clamp(timeout / 3, Duration(1), replica_patience) : timeout) {
    reader_.reading_ = true;
  }
  Read(const Read&) = delete;
  Read& operator=(const Read&) = delete;
  ~Read() {
    for (Source& source : sources_) source.pipeline.abandon();
    reader_.reading_ = false;
  }

  std::size_t run(const Watcher& watcher) {
    // Small reads, which one source takes whole, take turns.
    if (!sources_.empty()) sources_.splice(sources_.end(), sources_, sources_.begin());
    while (true) {
      if (spread_) reader_.recruit();
      const bool moved = serve_sources();
      if (watcher && !watcher(arrived())) ending_ = true;
      const bool idle = std::all_of(sources_.begin(), sources_.end(), [](auto& s) { return s.pipeline.empty(); });
      if (arrived() == into_.size() || (ending_ && idle && stranded_since_ == never)) return arrived();
      if (idle && spread_) check_search_time();
      if (!moved) reader_.client_.wait(reader_nap);
    }
  }

 private:
  [[nodiscard]] std::size_t arrived() const { return missing_.empty() ? next_ : *missing_.begin(); }

  /// A read that is stranded doesn't end early, or a caller who always ends it would never see it fail.
  [[nodiscard]] std::size_t pieces_to_start() const {
    if (ending_ && stranded_since_ == never) return 0;
    return returned_.size() + (into_.size() - next_ + piece_size - 1) / piece_size;
  }

  bool serve_sources() {
    bool moved = false;
    std::size_t opening = 0;
    for (auto source = sources_.begin(); source != sources_.end();) {
      try {
        moved |= take_pieces(*source);
        // No more sources open the region than there are pieces for.
        if (source->connected() && pieces_to_start() > opening && !resting(*source)) {
          const RemoteRegion* region = source->region(region_, patience_);
          if (region == nullptr) ++opening;
          if (region != nullptr) moved |= start_pieces(*source, *region);
        }
        ++source;
      } catch (const Error& error) {
        if (!spread_) throw;
        source = dismiss(source, error);
        moved = true;
      }
    }
    return moved;
  }

  bool take_pieces(Source& source) {
    if (!source.pipeline.has_ended_piece()) return false;
    while (source.pipeline.has_ended_piece()) {
      const std::size_t position = source.pipeline.pieces().front().position;
      source.pipeline.take();
      missing_.erase(position);
      stranded_since_ = never;
    }
    rest_if_slow(source);
    return true;
  }

  bool start_pieces(Source& source, const RemoteRegion& region) {
    // No source takes more than its share at once, or the first few would leave nothing of a short read.
    const std::size_t share = (into_.size() - 1) / piece_size / sources_.size() + 1;
    bool started = false;
    for (; !source.pipeline.full() && source.pipeline.pieces().size() < share && pieces_to_start() > 0;
         started = true) {
      const std::size_t position = returned_.empty() ? next_ : *returned_.begin();
      const Bytes piece = into_.subspan(position, std::min(piece_size, into_.size() - position));
      source.pipeline.add(position, piece.size(), region.async_read(offset_ + position, piece, {.timeout = patience_}));
      if (returned_.erase(position) == 0) next_ += piece.size();
      missing_.insert(position);
    }
    return started;
  }

  /// The end of each read waits for the slowest source, so one that is far behind sits out most of the time.
  void rest_if_slow(Source& source) const {
    const Clock::duration pace = source.pipeline.pace();
    if (pace < 10ms) return;
    const bool outpaced = std::any_of(sources_.begin(), sources_.end(), [&](const Source& other) {
      return other.pipeline.pace() != Clock::duration() && other.pipeline.pace() * 8 < pace && !resting(other);
    });
    if (outpaced) source.resting_until = Clock::now() + pace * 20;
  }

  static bool resting(const Source& source) { return Clock::now() < source.resting_until; }

  std::list<Source>::iterator dismiss(std::list<Source>::iterator source, const Error& error) {
    log(LogLevel::info, "reading {} without one server of @{}: {}", quote(region_.name), reader_.contents_.service,
        error.what());
    for (const Pipeline::Piece& piece : source->pipeline.pieces()) returned_.insert(piece.position);
    source->pipeline.abandon();
    reader_.shunned_until_[source->server_id()] = Clock::now() + shun_time;
    last_error_ = error;
    for (Source& other : sources_) other.resting_until = {};
    return sources_.erase(source);
  }

  void check_search_time() {
    stranded_since_ = std::min(stranded_since_, Clock::now());
    if (Clock::now() - stranded_since_ < std::min(timeout_, search_time)) return;
    fail(last_error_ ? last_error_->errc() : Errc::unreachable,
         "no server of @{} is left that has region {} with digest {}{}{}", reader_.contents_.service,
         quote(region_.name), printable(region_.digest), last_error_ ? "; the last one: " : "",
         last_error_ ? last_error_->what() : "");
  }

  ReplicaReader& reader_;
  const bool spread_;
  std::list<Source>& sources_;
  const RegionInfo& region_;
  const std::uint64_t offset_;
  const Bytes into_;
  const Duration timeout_;
  const Duration patience_;

  // Pieces go by their position in `into_`.
  std::size_t next_ = 0;            // The first that was never started.
  std::set<std::size_t> missing_;   // Those before it that haven't arrived,
  std::set<std::size_t> returned_;  // and of those, the ones whose source failed.
  bool ending_ = false;
  TimePoint stranded_since_ = never;  // When nothing was in flight, if no piece has arrived since.
  std::optional<Error> last_error_;
};

ReplicaReader::ReplicaReader(const Client& client, std::string_view location, const OpenOptions& options)
    : client_(client), contents_(find_contents(client, location, options)), service_(client, contents_.service) {
  sole_source_.emplace_back(contents_.server, contents_.first);
  replicas_.emplace_back(contents_.server, contents_.first);
}

std::size_t ReplicaReader::read(const RegionInfo& region, std::uint64_t offset, Bytes into, const WaitOptions& options,
                                const Watcher& watcher) {
  if (offset > region.size || into.size() > region.size - offset) {
    fail(Errc::out_of_range, "{} bytes at offset {} go past the end of region {}, which has {} bytes", into.size(),
         offset, quote(region.name), region.size);
  }
  if (reading_) fail(Errc::invalid_argument, "a callback may not read from Replicas that are in the middle of a read");
  return Read(*this, region, offset, into, options.timeout.value_or(Internal::options(client_).timeout)).run(watcher);
}

void ReplicaReader::recruit() {
  const TimePoint now = Clock::now();
  const bool in_need = std::none_of(replicas_.begin(), replicas_.end(), std::mem_fn(&Source::was_connected));
  if (now - looked_up_ > (in_need ? 200ms : 1s) && replicas_.size() < most_replicas) {
    looked_up_ = now;
    service_.start();
  }
  if (!service_.collect()) return;

  std::erase_if(shunned_until_, [&](const auto& server) { return server.second < now; });
  std::vector<ServiceInfo> servers = service_.servers();
  std::shuffle(servers.begin(), servers.end(), std::mt19937_64(random_id()));
  std::stable_partition(servers.begin(), servers.end(),
                        [&](const ServiceInfo& server) { return !shunned_until_.contains(server.server_id); });
  for (const ServiceInfo& server : servers) {
    if (replicas_.size() == most_replicas || (shunned_until_.contains(server.server_id) && !in_need)) break;
    const auto is_it = [&](const Source& source) { return source.server_id() == server.server_id; };
    if (std::any_of(replicas_.begin(), replicas_.end(), is_it)) continue;
    replicas_.emplace_back(server.server_id, client_.async_connect(server, {.timeout = replica_patience}));
  }
}

}  // namespace detail

Replicas::Replicas(const Client& client, std::string_view location, OpenOptions options)
    : reader_(std::make_shared<detail::ReplicaReader>(client, location, options)) {}

const std::vector<RegionInfo>& Replicas::regions() const { return reader_->contents().regions; }

Transport Replicas::transport() const { return reader_->contents().first.transport(); }

std::string Replicas::fallback_reason() const { return reader_->contents().first.fallback_reason(); }

void Replicas::read(const RegionInfo& region, std::uint64_t offset, Bytes into, WaitOptions options) const {
  reader_->read(region, offset, into, options);
}

}  // namespace longarm
