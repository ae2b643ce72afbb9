#pragma once
// A fabric in this process that is as unforgiving as the contracts in src/core/fabric allow.
//
// A breach of those contracts fails the running test. Within them it does what is least convenient: it reissues
// freed keys at once, lands unconfirmed writes late, lets sends overtake READs, gives a send's completion after the
// answer to it, fetches the bytes of READs in any order, and delivers what a destroyed queue pair left on the wire.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fabric/fabric.hpp"

namespace longarm::test {

namespace strict {
struct World;
}

struct CardModel {
  std::string name = "strict0";
  std::vector<std::string> hosts{"127.0.0.1", "::1"};  ///< The addresses that lead to it.
  fabric::Capabilities capabilities;
  std::uint64_t no_room_above = UINT64_MAX;  ///< Larger registrations fail as with ENOMEM, whatever is advertised.
  bool acknowledges_sends = true;            ///< False: a send is done once it has left, as on iWARP.
  bool reaches_gpus = false;
  /// Acknowledges a write to a GPU long before it lands, unless a later request of the same connection pushes it.
  bool posts_gpu_writes = false;

  /// With windows and shared receive queues, of which each dying queue pair swallows a receive.
  static CardModel rich();
  /// With neither, and small limits.
  static CardModel poor();
};

/// Objects that are alive.
struct Census {
  std::uint64_t devices = 0;
  std::uint64_t registrations = 0;
  std::uint64_t windows = 0;
  std::uint64_t completion_queues = 0;
  std::uint64_t receive_queues = 0;
  std::uint64_t queue_pairs = 0;
  std::uint64_t set_up_objects = 0;  ///< Listeners, routes and requests.

  bool operator==(const Census&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Census& census);
};

/// Is the `rdma` transport while it lives. Whatever uses it goes first: what is left then is a leak. Thread-safe.
class StrictFabric {
 public:
  explicit StrictFabric(const std::vector<CardModel>& cards = {CardModel::rich()});
  StrictFabric(const StrictFabric&) = delete;
  StrictFabric& operator=(const StrictFabric&) = delete;
  ~StrictFabric();

  /// Nothing arrives on the connections that exist now, not even a disconnect, until `release`.
  void hold();
  /// Returns when what was held has arrived.
  void release();
  /// Breaks every connection at both ends, and loses what is on the wire.
  void cut();

  /// Runs `action` before each piece of a READ is fetched, to change the memory meanwhile. It must not use the fabric.
  void during_reads(std::function<void()> action);

  void set_port(std::size_t card, bool up);
  void remove(std::size_t card);
  /// Plugs in another card, whose number is the next. A card that comes back is a new one with the old name.
  void add(const CardModel& model);
  /// As a bond does: the card's listeners go stale, and take no more requests.
  void fail_over(std::size_t card);

  /// Makes the `nth` call of this name from now on fail, counting from 1.
  void fail_call(const std::string& name, std::uint64_t nth);
  /// Whether that call has been reached.
  [[nodiscard]] bool failed() const;
  [[nodiscard]] static const std::vector<std::string>& call_names();

  [[nodiscard]] Census census() const;
  [[nodiscard]] Census census(std::size_t card) const;
  /// READs and writes that have been posted.
  [[nodiscard]] std::uint64_t transfers() const;

 private:
  std::shared_ptr<strict::World> world_;
  fabric::FabricOpener previous_;
};

}  // namespace longarm::test
