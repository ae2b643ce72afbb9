#pragma once

#include <list>

#include "base/service_watch.hpp"
#include "store/shard.hpp"

namespace longarm::store {

/// Which servers a store has, which of them answer, and which one each key belongs to. Thread-safe.
///
/// It has no thread and no regular timer: operations keep it up to date, and wait for it only while that is quick.
class Membership final : public StateMachine {
 public:
  /// Where a key goes: to a shard; nowhere; or it isn't known until `next_change`.
  struct Owner {
    std::shared_ptr<Shard> shard;
    bool undecided = false;
  };

  Membership(const Client& client, std::string address, Names names, Duration timeout);

  /// Calls `visit(index, owner)` for each of `count` keys. If any is undecided, returns what ends when that may have
  /// changed. With `insist`, servers that refused before are asked again if none is left. Throws `closed`.
  template <class KeyAt, class Visit>
  std::optional<Operation<void>> route(std::size_t count, bool insist, const KeyAt& key_at, const Visit& visit) {
    const std::lock_guard lock(mutex_);
    keep_up(insist);
    bool undecided = false;
    for (std::size_t index = 0; index < count; ++index) {
      Owner owner = owner_of(key_at(index));
      undecided |= owner.undecided;
      visit(index, std::move(owner));
    }
    return undecided ? std::optional(next_change()) : std::nullopt;
  }
  /// The key's shard, if there is nothing else to do first.
  std::shared_ptr<Shard> settled_owner(std::string_view key);

  /// Leaves a server out, after an operation on it has failed.
  void report_failure(Shard& shard, const Error& error);

  /// Nothing once a server answers; until then, what ends when one may. Throws what no waiting would cure.
  std::optional<Operation<void>> await_first_server(bool look_again);
  /// Why no server answers.
  Error obstacle();

  [[nodiscard]] std::size_t size();
  [[nodiscard]] std::vector<StoreServer> servers();
  /// Returns the shards, which are the caller's to retire.
  std::vector<std::shared_ptr<Shard>> close();

 private:
  struct Member {
    ServiceInfo info;  // With no name if the store is at a plain address.
    std::uint64_t seed = 0;
    std::shared_ptr<Shard> shard{};

    std::optional<Error> problem{};
    bool silent = false;  // Its last failure took long, so the next may too.
    TimePoint probed_at{};
    TimePoint next_probe{};
    Step<std::shared_ptr<Shard>> probe{};
    WakeTimer patience{};  // While it runs, the member's keys wait for the probe.
  };

  void advance() override;
  void keep_up(bool insist);
  void look_up(TimePoint now);
  void take_listing();
  void add_member(const ServiceInfo& info);
  void start_probe(Member& member);
  void take_probe(Member& member);
  void leave_out(Member& member, const Error& error, bool silent);
  [[nodiscard]] Owner owner_of(std::string_view key) const;
  [[nodiscard]] bool any_up() const;
  [[nodiscard]] Error find_obstacle() const;
  Operation<void> next_change();

  const Client client_;
  const std::string address_;
  const Names names_;
  const Duration timeout_;

  bool opened_ = false;
  bool closed_ = false;
  std::list<Member> members_;
  std::vector<Promise<void>> waiters_;
  TimePoint next_upkeep_;

  std::optional<ServiceWatch> watch_;
  std::optional<TimePoint> looking_since_;
  TimePoint listed_at_ = TimePoint::min();
  bool awaited_listing_ = false;  // The look-up under way has been waited for, or is being.
  WakeTimer listing_patience_;
};

}  // namespace longarm::store
