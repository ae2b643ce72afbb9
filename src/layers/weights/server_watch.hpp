#pragma once

#include <longarm/service.hpp>
#include <map>

#include "base/clock.hpp"
#include "base/condition.hpp"
#include "weights/open_rank_file.hpp"

namespace longarm::weights {

/// Keeps up with the rank files that one server has under a publisher's name. Only coroutines may use it.
class ServerWatch {
 public:
  /// `changed` is notified whenever what this knows changes.
  ServerWatch(Service service, ServiceInfo server, std::string name, Condition& changed)
      : service_(std::move(service)), server_(std::move(server)), name_(std::move(name)), changed_(changed) {}

  [[nodiscard]] const Client& client() const { return service_.client(); }

  /// Asks afresh, and then follows the folder until it is cancelled. After a failure it starts again.
  Operation<void> follow();
  /// Drops the files, so that they are opened anew.
  void forget();

  /// Whether it has answered or failed since `follow` began.
  [[nodiscard]] bool has_answered() const { return answered_; }
  /// Whether it hasn't, but has had less than `patience` to.
  [[nodiscard]] bool is_awaited(Duration patience) const { return !answered_ && Clock::now() < asked_at_ + patience; }
  /// Whether it hasn't, but has shown its folder within `patience`: its versions go before their files can be opened.
  [[nodiscard]] bool is_too_quick(Duration patience) const {
    return !answered_ && Clock::now() < folder_seen_at_ + patience;
  }
  /// Why there are no files, if that is a failure.
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  /// Each rank's newest.
  [[nodiscard]] const std::vector<OpenRankFile>& files() const { return files_; }
  /// An older version of one of `files()`. Null until it has been opened, and if it is no longer kept.
  const OpenRankFile* kept(const OpenRankFile& newest, std::uint64_t version);

 private:
  struct Kept {
    std::uint64_t version = 0;
    std::optional<OpenRankFile> file{};
    Operation<void> opening{};
  };

  Operation<void> follow_until_failure();
  /// Returns false if newer files have replaced them meanwhile.
  Operation<bool> open_files(Folder folder);
  Operation<void> open_kept(Rank rank, Kept& kept);

  const Service service_;
  const ServiceInfo server_;
  const std::string name_;
  Condition& changed_;

  std::optional<Connection> connection_;
  std::uint64_t folder_id_ = 0;  // Of the folder that was seen last; 0 if there was none.
  std::vector<OpenRankFile> files_;
  bool answered_ = true;
  TimePoint asked_at_;
  TimePoint folder_seen_at_;
  std::optional<Error> error_;
  std::map<Rank, Kept> kept_;
};

}  // namespace longarm::weights
