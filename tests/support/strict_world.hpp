#pragma once
// The inside of the strict fabric. One mutex guards all of it, and one thread moves all data.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "base/descriptor.hpp"
#include "support/strict_fabric.hpp"

namespace longarm::test::strict {

class StrictManager;
class OpenFabric;
class StrictListener;
struct Domain;
struct Link;
struct Pair;

using Lock = std::lock_guard<std::recursive_mutex>;

/// Fails the running test unless `holds`, which it returns.
bool require(bool holds, const char* contract);

/// A registration or a window. Whatever relies on it holds it, so a second holder at its end is a breach.
struct Key : std::enable_shared_from_this<Key> {
  static constexpr std::uint32_t local_bit = 1U << 31U;  ///< Tells a local key from a remote one.

  const Domain* domain = nullptr;
  std::uint32_t value = 0;
  ConstBytes memory;
  fabric::Rights rights;
  bool window = false;
  bool destroyed = false;
  const Pair* bound_to = nullptr;
  std::shared_ptr<Key> parent;

  [[nodiscard]] bool covers(std::uint64_t address, std::uint64_t length) const;
};

struct Card {
  CardModel model;
  bool port_up = true;
  bool removed = false;
  unsigned failovers = 0;
  std::map<std::uint32_t, Key*> keys;  ///< By index, which is a key without its tag.
  std::vector<std::uint32_t> free_indexes;
};

struct World {
  std::recursive_mutex mutex;
  std::condition_variable_any changed;
  std::deque<Card> cards;
  std::deque<Domain> domains;
  std::set<OpenFabric*> fabrics;
  std::set<StrictManager*> managers;
  std::map<std::string, StrictListener*> listeners;
  std::set<Pair*> pairs;
  std::set<std::shared_ptr<Link>> busy;  ///< Links on which something may move.
  std::vector<std::shared_ptr<Link>> held;
  std::minstd_rand random{1};
  std::function<void()> during_reads;
  std::uint64_t transfers = 0;

  std::map<std::string, std::uint64_t> calls;
  std::string doomed_call;
  std::uint64_t doomed_count = 0;

  bool stopping = false;
  std::thread thread;

  /// Counts a call, and says whether it is the one to fail.
  bool fails(const char* call);
  /// Counts a call, and throws if it is the one to fail or its card has gone.
  void attempt(const char* call, const Card* card = nullptr);
  void wake(const std::shared_ptr<Link>& link);
  void move_data();
};

/// A protection domain. It lasts as long as the world, so that a wrong order of teardown can be reported.
struct Domain {
  World& world;
  Card& card;
  Census census{};
  std::uint64_t responder_resources = 0;

  [[nodiscard]] const fabric::Capabilities& capabilities() const { return card.model.capabilities; }
  /// The registration that allows this local access. Null, and a breach, if there is none.
  std::shared_ptr<Key> local(std::uint32_t key, const std::byte* start, std::uint32_t length,
                             bool fabric::Rights::*right) const;
};

/// Counts its owner in a domain's census.
class Counted {
 public:
  Counted(Domain& domain, std::uint64_t Census::*kind);
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted();

 private:
  World& world_;
  std::uint64_t& count_;
};

struct PostedReceive {
  fabric::Receive receive;
  std::shared_ptr<Key> key;
};

struct Queue final : fabric::CompletionQueue {
  struct Entry {
    fabric::Completion completion;
    Pair* pair = nullptr;
    std::uint32_t reserved = 0;  ///< Entries, and for a batch send slots, that polling it frees.
  };

  Queue(Domain& owner, std::uint32_t size);
  ~Queue() override;
  [[nodiscard]] std::uint32_t capacity() const override { return usable; }
  std::size_t poll(std::span<fabric::Completion> into) override;
  [[nodiscard]] int fd() const override { return wakeup.fd(); }
  void service() override;
  bool arm() override;

  void reserve(std::uint32_t count);
  void push(const Entry& entry);

  Domain& domain;
  Counted counted;
  std::uint32_t usable;
  std::uint32_t reserved = 0;
  unsigned users = 0;
  std::deque<Entry> entries;
  std::atomic<bool> ready{false};
  std::atomic<bool> armed{false};
  Wakeup wakeup;
};

struct SharedQueue final : fabric::SharedReceiveQueue {
  SharedQueue(Queue& completions, std::uint32_t size);
  ~SharedQueue() override;
  void post(std::span<const fabric::Receive> more) override;

  Queue& queue;
  Counted counted;
  std::uint32_t depth;
  unsigned users = 0;
  std::deque<PostedReceive> receives;
};

struct Batch {
  std::size_t unfinished = 0;
  std::uint32_t slots = 0;
  bool confirmed = false;
  TimePoint due;  ///< The earliest that it may be reported.
};

struct Work {
  fabric::WorkRequest request;
  std::shared_ptr<Batch> batch;
  std::shared_ptr<Key> key;  ///< Of the local memory, or a bind's parent.
  std::shared_ptr<Key> window;
  std::vector<std::byte> copy;
  TimePoint due = never;  ///< A READ that has reached the peer: when it is answered.
};

struct Packet {
  enum class Kind { read, write, send, disconnect };
  Kind kind = Kind::disconnect;
  std::uint32_t key = 0;
  std::uint64_t address = 0;
  std::vector<std::byte> data{};
  std::shared_ptr<Batch> acknowledges{};
  TimePoint due{};  ///< Unless something behind it is due sooner.
};

/// A connection. End 0 is the one that connected.
struct Link {
  std::array<Pair*, 2> ends{};
  std::array<std::deque<Packet>, 2> from;
  bool held = false;

  /// Moves what can move, and returns when to come back.
  TimePoint step(TimePoint now);
  void sever(const std::string& why);
};

struct Pair final : fabric::QueuePair {
  Pair(Domain& owner, const fabric::QueuePairConfig& wanted, std::shared_ptr<Link> connection, std::size_t end);
  ~Pair() override;
  void start(std::uint32_t depth, bool peer_autonomous) override;
  void post(std::span<const fabric::WorkRequest> batch, bool confirm_writes) noexcept override;
  void post_receive(const fabric::Receive& receive) noexcept override;
  [[nodiscard]] std::uint64_t progress() const override { return 0; }
  [[nodiscard]] ConstBytes peer_data() const override;
  [[nodiscard]] const fabric::CloseReason& close_reason() const override;

  bool admit(Work& work);
  void close(fabric::CloseReason::Cause cause, const std::string& detail);
  void stop_work();

  Domain& domain;
  Counted counted;
  fabric::QueuePairConfig config;
  Queue& queue;
  SharedQueue* shared;
  std::shared_ptr<Link> link;
  std::size_t side;

  bool connected = false;
  bool closed = false;
  bool polled_established = false;
  bool polled_closed = false;
  std::uint32_t read_depth = 0;  ///< 0 until it is started.
  std::uint32_t slots_used = 0;
  std::size_t receives_reserved = 0;
  std::int64_t unanswered = 0;  ///< Sends posted, less messages received.
  std::deque<Work> unsent;
  std::deque<Work> reads;
  std::deque<std::shared_ptr<Batch>> batches;
  std::deque<PostedReceive> receives;
  std::vector<std::byte> private_data;
  fabric::CloseReason why_closed;
};

std::shared_ptr<fabric::Device> open_device(const std::shared_ptr<World>& world, Domain& domain);
const std::shared_ptr<Key>& key_of(const fabric::Registration& registration);
const std::shared_ptr<Key>& key_of(const fabric::Window& window);

std::shared_ptr<fabric::Fabric> open_fabric(const std::shared_ptr<World>& world);
void announce(World& world, Card& card, fabric::DeviceEvent event);

}  // namespace longarm::test::strict
