#pragma once

#include <functional>
#include <longarm/status.hpp>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/accept/budget.hpp"

namespace longarm::detail {

/// Who is connected, and on which thread. Thread-safe; it outlives its slots.
class ClientTable {
 public:
  /// One client's place, held for as long as this lives or until a successor takes it over.
  class Slot {
   public:
    Slot(ClientTable& clients, std::uint64_t id, unsigned thread, std::uint64_t predecessor)
        : clients_(clients), id_(id), thread_(thread), predecessor_(predecessor) {}
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot();

    /// Random: only its client can name it as a predecessor.
    [[nodiscard]] std::uint64_t id() const { return id_; }
    [[nodiscard]] unsigned thread() const { return thread_; }
    /// For its thread, once that has destroyed the predecessor. False if a later attempt has the place by now.
    [[nodiscard]] bool take_up() const;
    /// Changes what `status` says of it.
    void show(const std::function<void(ConnectionInfo&)>& change) const;

   private:
    ClientTable& clients_;
    std::uint64_t id_;
    unsigned thread_;
    std::uint64_t predecessor_;
  };

  void open(const Budget& budget);
  /// The predecessor's place if it still has one, or else one on the least busy thread. Null if the server is full,
  /// or for an `extra` connection, half full.
  std::unique_ptr<Slot> slot(std::uint64_t predecessor, ConnectionInfo info, bool extra = false);
  /// Fills in the clients, and the budget.
  void describe(ServerStatus& status) const;

 private:
  struct Entry {
    unsigned thread = 0;
    ConnectionInfo info;
  };

  void forget_successor(std::uint64_t predecessor, std::uint64_t id);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  /// By predecessor, the latest attempt to replace it that no thread has taken up. A client that gives that attempt up
  /// names the same predecessor again, and must come to the same thread, or it could pass its own old writes.
  std::unordered_map<std::uint64_t, std::uint64_t> successors_;
  std::vector<unsigned> loads_;
  unsigned max_clients_ = 0;
};

}  // namespace longarm::detail
