#pragma once

#include <deque>
#include <longarm/service.hpp>

#include "base/condition.hpp"
#include "store/open_store.hpp"
#include "store/ownership.hpp"

namespace longarm::store {

/// One of a store's servers, as a client knows it.
struct ServerLink {
  ~ServerLink();

  ServiceInfo info;
  Member member;
  std::optional<Connection> connection{};
  std::shared_ptr<OpenStore> store{};
  std::optional<Error> problem{};  ///< Why it is left out.
  bool silent = false;             ///< Its last failure took long, so the next may too.
  bool has_lost_put = false;       ///< A put may still be on its way there.
  TimePoint retry_at{};
  Operation<void> opening{};
};

/// Which servers a store has, which of them answer, and which one to ask for each key. All of that is a guess: the
/// servers decide what they own. It has no thread, so it hears of changes only while the client is run.
///
/// Only coroutines may use it, but for `ready_store`.
class Membership {
 public:
  Membership(const Client& client, std::string_view address, const Names& names, Duration timeout);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  [[nodiscard]] const Client& client() const { return service_.client(); }

  /// Ends once a server has answered, and the others have had a moment.
  Operation<void> open(std::string location);
  Operation<void> close();
  [[nodiscard]] bool is_closed() const { return closed_; }

  [[nodiscard]] bool needs_upkeep() const { return coarse_now() >= next_upkeep_; }
  /// Starts what is due in the background, and gives that a turn.
  Operation<void> keep_up();
  /// Whether operations had better wait for `refresh_list`.
  [[nodiscard]] bool has_old_list() const;
  /// Waits briefly for a new list.
  Operation<void> refresh_list();

  /// Whether each key has one owner, for which its puts wait.
  [[nodiscard]] bool checks_owner() const { return checks_owner_; }
  [[nodiscard]] unsigned copies() const { return copies_; }
  /// Where to look for a key that this many servers have missed. Null if that is all that may have it.
  [[nodiscard]] std::shared_ptr<ServerLink> server_to_read(std::string_view key, std::size_t misses) const;
  /// Where to put a copy of a key, given where its others go. Null if there is no further server.
  [[nodiscard]] std::shared_ptr<ServerLink> server_to_write(std::string_view key,
                                                            std::span<const std::uint64_t> taken) const;
  [[nodiscard]] const std::vector<std::shared_ptr<ServerLink>>& servers() const { return servers_; }
  /// Ends when the server has a `store`, or is left out. With `insist`, one that refused before is asked again.
  Operation<void> await_store(ServerLink& server, bool insist);
  void report_failure(ServerLink& server, const OpenStore& store, const Error& error);
  [[nodiscard]] bool has_left_out_all() const;
  /// Why no server answers.
  [[nodiscard]] Error obstacle() const;

  /// Where a get of the key can go now, unless there is something else to do first, and whether a miss there is final.
  /// Thread-safe.
  std::pair<std::shared_ptr<OpenStore>, bool> ready_store(std::string_view key);

 private:
  /// The servers that keys go to at present.
  struct Candidates {
    Members members;
    std::vector<std::shared_ptr<ServerLink>> servers;
  };

  /// With `for_writes`, without those that are leaving. If that leaves none, they are all.
  [[nodiscard]] Candidates find_candidates(bool for_writes) const;
  void find_all_candidates();
  void start_listing();
  Operation<void> list();
  Operation<void> watch(std::vector<ServiceInfo> known);
  void take_list(const std::vector<ServiceInfo>& listed);
  void start_opening(ServerLink& server, bool insist);
  Operation<void> open_store(ServerLink& server);
  void leave_out(ServerLink& server, const Error& error, bool silent);
  void note_change();
  [[nodiscard]] bool is_candidate(const ServerLink& server) const { return checks_owner_ || !server.problem; }

  const Service service_;
  const Names& names_;
  const Duration timeout_;
  bool opened_ = false;
  bool closed_ = false;
  bool checks_owner_ = false;
  TimePoint next_upkeep_;
  Condition changed_;

  std::vector<std::shared_ptr<ServerLink>> servers_;
  unsigned copies_ = 1;
  Candidates readable_;
  Candidates writable_;
  // If one of these is listed again, its old connection must be used, which has the server drop the lost put first.
  std::deque<std::shared_ptr<ServerLink>> unlisted_;
  TimePoint listed_at_ = TimePoint::min();
  bool has_waited_for_list_ = false;
  std::optional<Error> list_problem_;  // Why there are no servers.
  Operation<void> listing_;
  Operation<void> watching_;

  std::mutex ready_mutex_;
  Members ready_members_;
  std::vector<std::shared_ptr<OpenStore>> ready_;
  bool ready_checks_owner_ = false;
  TimePoint ready_until_;
};

}  // namespace longarm::store
