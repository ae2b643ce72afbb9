#pragma once

#include <deque>
#include <functional>
#include <longarm/remote_region.hpp>

#include "base/clock.hpp"

namespace longarm::detail {

/// The unit in which a read is shared out among servers, and passed along a chain.
inline constexpr std::size_t piece_size = 256_KiB;

/// The longest that a reader sleeps before it looks at the time again.
inline constexpr Duration reader_nap{50};

/// Told often how many bytes at the start of a read have arrived. False asks the read to end early.
using Watcher = std::function<bool(std::size_t arrived)>;

/// The pieces in flight from one server. It keeps as many as the server sends in a moment, so that a fast
/// link stays full and little is left waiting on a slow one.
class Pipeline {
 public:
  struct Piece {
    std::size_t position = 0;  ///< In the memory that is being filled.
    std::size_t size = 0;
    TimePoint started;
    Operation<void> read;
  };

  [[nodiscard]] bool empty() const { return pieces_.empty(); }
  [[nodiscard]] bool full() const { return pieces_.size() >= depth_; }
  [[nodiscard]] bool has_ended_piece() const { return !empty() && pieces_.front().read.done(); }
  [[nodiscard]] const std::deque<Piece>& pieces() const { return pieces_; }

  /// The time for each whole piece of late, or zero if there was none. A mean, since pieces arrive in bursts.
  [[nodiscard]] Clock::duration pace() const { return timed_ == 0 ? Clock::duration() : busy_ / timed_; }

  void add(std::size_t position, std::size_t size, Operation<void> read) {
    pieces_.push_back({position, size, Clock::now(), std::move(read)});
  }

  /// Removes the oldest piece, which has ended, and returns its size. If it failed, it stays and this throws.
  std::size_t take() {
    constexpr Duration moment{250};
    Piece& piece = pieces_.front();
    piece.read.wait();
    const TimePoint now = Clock::now();
    depth_ = std::clamp<std::size_t>(now - piece.started < moment ? depth_ + 1 : depth_ - 1, least_depth, most_depth);
    if (piece.size == piece_size) note_time(now - std::max(piece.started, last_arrival_));
    last_arrival_ = now;
    const std::size_t size = piece.size;
    pieces_.pop_front();
    return size;
  }

  /// Returns when nothing touches the pieces' memory any more.
  void abandon() {
    for (Piece& piece : pieces_) piece.read.cancel();  // All before any is waited for.
    pieces_.clear();
  }

 private:
  static constexpr std::size_t least_depth = 3;
  static constexpr std::size_t most_depth = 16;

  void note_time(Clock::duration taken) {
    if (timed_ == 32) {
      busy_ /= 2;
      timed_ /= 2;
    }
    busy_ += taken;
    ++timed_;
  }

  std::deque<Piece> pieces_;
  std::size_t depth_ = least_depth;
  Clock::duration busy_{};
  int timed_ = 0;
  TimePoint last_arrival_;
};

}  // namespace longarm::detail
