#pragma once
// Responses that a peer sends before it is asked. docs/internals/iwarp.md describes them.

#include <array>
#include <memory>

#include "fabric/queues.hpp"
#include "fabric/tcp/frame.hpp"
#include "fabric/tcp/keys.hpp"

namespace longarm::fabric::tcp {

/// Holds the early bytes of one turn, until the owner has had its chance to post their READs.
/// All the connections of a thread use the same one, so a peer that sends what nobody wants costs no memory.
class Stash {
 public:
  struct Held {
    StreamId stream = 0;
    ReadRequest offer;
    Bytes room;
    std::uint32_t arrived = 0;
  };

  /// Null if it is full.
  Held* add(StreamId stream, const ReadRequest& offer);
  /// Null unless it has the start of just that READ's response.
  Held* find(StreamId stream, const ReadRequest& read);
  [[nodiscard]] bool empty() const { return count_ == 0; }
  void clear() { count_ = used_ = 0; }

 private:
  /// A turn ends with the first read that brings early bytes, and this is more than that read and one frame.
  static constexpr std::uint32_t most_of_one = 256 * 1024;
  static constexpr std::uint32_t capacity = 2 * most_of_one;

  std::unique_ptr<std::byte[]> memory_{new std::byte[capacity]};
  std::array<Held, 8> held_;
  std::uint32_t count_ = 0;
  std::uint32_t used_ = 0;
};

/// The early response that one connection is receiving. It goes to its READ's buffer if that is posted in time, and
/// is otherwise dropped.
class EarlyInput {
 public:
  enum class Claim : std::uint8_t { none, under_way, whole };

  EarlyInput(StreamId stream, Stash& stash) : stream_(stream), stash_(stash) {}

  /// Makes the peer's offer, if it has made one, the response to this READ.
  Claim claim(const WorkRequest& read);

  /// Only while none is open.
  void open(const ReadRequest& offer);
  [[nodiscard]] bool is_open() const { return state_ != State::closed; }
  [[nodiscard]] bool continues_with(std::uint64_t offset, std::uint32_t size, bool last) const {
    return is_open() && offset == arrived_ &&
           (last ? size == offer_.length - arrived_ : size < offer_.length - arrived_);
  }
  /// Where the next bytes go, or null if they are dropped, and so count as arrived. Ask again in each turn.
  std::byte* place_for(std::uint32_t count);
  void placed(std::uint32_t count);
  /// What is left of the buffer of the READ that has claimed it, if one has.
  [[nodiscard]] std::uint32_t room() const { return state_ == State::claimed ? offer_.length - arrived_ : 0; }
  /// Returns whether a READ had claimed it.
  bool close() { return std::exchange(state_, State::closed) == State::claimed; }

  /// Whether the turn should end, so that the owner can post a READ.
  [[nodiscard]] bool awaits_owner() const { return state_ == State::offered || !stash_.empty(); }

 private:
  enum class State : std::uint8_t { closed, offered, claimed, dropped };

  const StreamId stream_;
  Stash& stash_;
  ReadRequest offer_;
  std::byte* sink_ = nullptr;
  std::uint32_t arrived_ = 0;
  State state_ = State::closed;
};

}  // namespace longarm::fabric::tcp
