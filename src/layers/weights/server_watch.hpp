#pragma once

#include <longarm/client.hpp>
#include <map>

#include "base/clock.hpp"
#include "weights/open_rank_file.hpp"

namespace longarm::weights {

/// Keeps up with what one server offers under a publisher's name. Nothing here blocks, so a server that is frozen or
/// dead holds up no other.
///
/// It connects, looks at the folder, opens the ranks' files, and then waits for the folder to change. After a failure
/// it starts again.
class ServerWatch {
 public:
  ServerWatch(std::function<Operation<Connection>()> connect, std::string name, Duration timeout)
      : connect_(std::move(connect)), name_(std::move(name)), timeout_(timeout) {}

  /// Takes what has arrived, and starts what comes next. Returns whether anything happened.
  bool advance();
  /// Asks afresh, since an answer that arrived while nobody advanced may be old.
  void look_again();
  /// Drops its offers and opens them anew, since one may no longer be readable.
  void reopen();

  /// Whether it has answered or failed since it was made, or since `look_again`.
  [[nodiscard]] bool has_answered() const { return answered_; }
  /// Whether it hasn't, but has had less than `patience` to.
  [[nodiscard]] bool is_awaited(Duration patience) const { return !answered_ && Clock::now() < asked_at_ + patience; }
  /// Why there are no offers, if that is a failure.
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

  /// Each rank's newest.
  [[nodiscard]] const std::vector<OpenRankFile>& offers() const { return offers_; }
  /// An older version of one of `offers()`. Null until it has been opened, and if it is no longer kept.
  const OpenRankFile* kept(const OpenRankFile& newest, std::uint64_t version);

 private:
  struct Kept {
    std::uint64_t version = 0;
    std::optional<Operation<OpenRankFile>> opening{};
    std::optional<OpenRankFile> offer{};
  };

  bool advance_newest();
  bool advance_kept();
  void look(bool wait);
  void take_folder(Result<Folder> result);
  void take_offers();
  void start_over(const Error& error);

  std::function<Operation<Connection>()> connect_;
  std::string name_;
  Duration timeout_;

  std::optional<Connection> connection_;
  TimePoint connect_at_{};
  std::uint64_t folder_id_ = 0;  // Of the folder that was seen last; 0 if there was none.
  std::vector<OpenRankFile> offers_;
  bool answered_ = false;
  TimePoint asked_at_ = Clock::now();
  std::optional<Error> error_;

  // At most one of these three is in progress.
  std::optional<Operation<Connection>> connecting_;
  std::optional<Operation<Folder>> looking_;
  std::vector<Operation<OpenRankFile>> opening_;
  bool look_waits_ = false;
  std::uint64_t opening_id_ = 0;  // Of the folder that `opening_` is in.

  std::map<Rank, Kept> kept_;
};

}  // namespace longarm::weights
