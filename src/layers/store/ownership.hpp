#pragma once
// Which server owns a key, and when it may act on that. There is no I/O here, so that a simulation can run it.
// docs/internals/store-consistency.md has the argument, and names its rules.

#include <algorithm>
#include <cmath>
#include <longarm/server.hpp>
#include <set>
#include <unordered_set>

#include "base/clock.hpp"
#include "store/calls.hpp"

namespace longarm::store {

/// Decides a key's owner.
using KeyHash = std::uint64_t;
KeyHash hash_key(std::string_view key);

/// What a server says of one store in its registry entry.
struct Label {
  bool immutable = false;
  std::uint64_t host = 0;     ///< A hash of its host's name.
  std::uint64_t term = 1;     ///< Of its `RegistryLease`.
  std::uint64_t adopted = 0;  ///< The digest of the latest list that it has acted on.
  std::uint64_t weight = 1;   ///< Its share of the keys follows this.
  unsigned copies = 1;
  bool leaving = false;  ///< It is handing its keys over. Unless they are immutable, it has stopped serving them.

  [[nodiscard]] std::string encode() const;
  static std::optional<Label> decode(std::string_view text);
};

/// One of a store's servers.
struct Member {
  std::uint64_t server_id = 0;
  std::uint64_t identity = 0;  ///< From its host's name and all its addresses, so it survives a restart.
  Label label;

  /// Weighted rendezvous hashing: the member with the highest rank for a key owns it.
  [[nodiscard]] double rank(KeyHash key) const {
    std::uint64_t mixed = (key ^ identity) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 29U) * 0x94d049bb133111eb;
    const double uniform = static_cast<double>((mixed ^ mixed >> 32U) >> 11U | 1U) * 0x1p-53;
    return static_cast<double>(label.weight) / -std::log(uniform);
  }
};
using Members = std::vector<Member>;

/// Null if there are no members.
const Member* owner_of(KeyHash key, const Members& members);
/// The members' indices: first the `copies` that are to hold the key, on different hosts as far as there are any, and
/// then the rest by rank.
std::vector<std::size_t> order_for(KeyHash key, const Members& members, std::size_t copies);
unsigned copies_of(const Members& members);

/// The servers that have this label. Of two with one identity, only the later can be alive. If some aren't immutable,
/// only those count, and of them only those that aren't leaving.
Members members_of(const std::vector<ServiceInfo>& servers, const std::string& label);

/// One server's view of which keys are its own. One thread at a time may use it.
///
/// A list is taken in in three steps: `begin_adopting`, dropping each key that `keeps` says no to, `end_adopting`.
class Ownership {
 public:
  explicit Ownership(std::uint64_t server_id) : server_id_(server_id) {}

  /// When the lease is in a new term, others may have owned any key meanwhile. Returns whether it is.
  bool note_term(std::uint64_t term);
  /// `members` were listed after the last list had arrived. Returns false if the rest is to be left out, because they
  /// don't show this server in its present term.
  bool begin_adopting(Members members);
  /// In place of `begin_adopting`, and for good: gives up every key to the other members.
  void begin_leaving();
  /// Whether any key may have to be dropped.
  [[nodiscard]] bool is_changing() const { return adopted_ != digest_; }
  [[nodiscard]] bool keeps(KeyHash key) const;
  /// For a key that it doesn't keep: whether its value is the newest, so that it may be handed over.
  [[nodiscard]] bool may_hand_over(KeyHash key, const RegistryLease& lease) const;
  void end_adopting();
  /// The list that it goes by.
  [[nodiscard]] const Members& members() const { return new_; }

  /// For the server's label.
  [[nodiscard]] std::uint64_t term() const { return term_; }
  [[nodiscard]] std::uint64_t adopted() const { return adopted_; }
  [[nodiscard]] bool is_settled() const { return settled_; }

  /// Whether a put or an erase may go ahead.
  [[nodiscard]] Verdict judge(KeyHash key, Epoch epoch, const RegistryLease& lease) const;
  /// How long clients may go on reading here.
  [[nodiscard]] Duration read_lease(const RegistryLease& lease) const {
    return settled_ && lease.term == term_ ? lease.left : Duration();
  }
  [[nodiscard]] Epoch epoch() const { return epoch_; }

  // A server takes a ticket from another before it gives up keys. From then on, that one notes what would make their
  // values old.

  Ticket issue_ticket(std::uint64_t giver, LeaseTime now);
  /// For each put or erase that it takes.
  void note_write(KeyHash key);
  /// `absent` refuses the offer for good.
  [[nodiscard]] Verdict judge_offer(KeyHash key, Ticket ticket, const RegistryLease& lease, LeaseTime now);
  void expire_tickets(LeaseTime now);

 private:
  struct Issued {
    std::uint64_t giver = 0;
    LeaseTime used;
    Members listed{};  // In any list since.
    std::unordered_set<KeyHash> written{};

    void note(const Members& members);
  };
  [[nodiscard]] bool owns(KeyHash key, const Members& members) const;

  const std::uint64_t server_id_;
  std::uint64_t term_ = 1;
  Epoch epoch_ = 1;
  bool settled_ = false;        // Every other member has given up this server's keys.
  std::optional<Members> old_;  // The last list that was adopted. With none, no other server has had a key of this one.
  Members new_;
  std::uint64_t adopted_ = 0;  // The digest of `old_`,
  std::uint64_t digest_ = 0;   // and of `new_`.
  std::map<Ticket, Issued> tickets_;
  Ticket last_ticket_ = any_ticket;
  bool leaving_ = false;
  std::set<std::uint64_t> known_;  // Until it is settled: the digests of the lists that have shown this term.
};

}  // namespace longarm::store
