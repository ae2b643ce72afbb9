#pragma once

#include <map>

#include "base/condition.hpp"
#include "base/transfer_window.hpp"
#include "replica/contents.hpp"
#include "replica/piece_cutter.hpp"

namespace longarm::replica {

/// A replica that is silent for this long loses its pieces to the others.
inline constexpr Duration replica_patience = 3s;

/// One server that has some of a reader's regions, and how fast it is sending them. Only coroutines may use it.
class ReplicaSource {
 public:
  /// One that holds some of the contents: those for which `has` is true.
  ReplicaSource(const Contents& contents, Holding holding, std::vector<bool> has);
  /// One that has a single region, which is open.
  explicit ReplicaSource(RemoteRegion region) : client_(region.client()), only_(std::move(region)) {}
  /// Throws unless the server has any of the contents.
  static Operation<std::shared_ptr<ReplicaSource>> join(Connection server, const Contents& contents);

  [[nodiscard]] const Client& client() const { return client_; }
  [[nodiscard]] std::uint64_t server_id() const { return server_id_; }
  [[nodiscard]] bool has(std::size_t region) const { return only_ || has_[region]; }
  [[nodiscard]] bool is_idle() const { return pieces_ == 0; }
  [[nodiscard]] bool has_room(bool within_window) const;
  [[nodiscard]] std::size_t window() const { return window_.size(); }
  /// The share of its window that is in use.
  [[nodiscard]] double load() const { return static_cast<double>(in_flight_) / static_cast<double>(window()); }
  /// The time for each whole piece of late, or zero if there was none. A mean, since pieces arrive in bursts.
  [[nodiscard]] Clock::duration pace() const { return timed_ == 0 ? Clock::duration() : busy_ / timed_; }

  Operation<void> read(const Piece& piece, Duration timeout);
  /// Closes the region, unless it is being opened. A later read opens it again.
  void let_go_of(std::size_t region);
  void disconnect() const;

  bool dismissed = false;     ///< It gets no more pieces that others could send.
  TimePoint resting_until;    ///< Set for a server that is much slower than the others.
  std::size_t last_turn = 0;  ///< Orders sources that are equally loaded, so that small reads go round.

 private:
  Operation<RemoteRegion> open(std::size_t index, Duration timeout);
  void note_arrival(std::size_t size, TimePoint started);

  const Client client_;
  const std::optional<RemoteRegion> only_;
  const Contents* contents_ = nullptr;
  std::optional<Holding> holding_;
  std::uint64_t server_id_ = 0;
  std::vector<bool> has_;                                      // By region.
  std::map<std::size_t, std::optional<RemoteRegion>> opened_;  // Empty while it is being opened.
  Condition one_opened_;

  TransferWindow window_{3 * piece_size};
  std::size_t pieces_ = 0;
  std::size_t in_flight_ = 0;
  Clock::duration busy_{};
  int timed_ = 0;
  TimePoint last_arrival_;
};

}  // namespace longarm::replica
