#pragma once
// The pinned buffers that one thread's messages on one device arrive in and leave from.

#include <deque>

#include "base/intrusive_list.hpp"
#include "memory/domain.hpp"

namespace longarm::queues {

struct MessageBuffer : ListHook {
  fabric::Receive receive;
  std::uint64_t order = 0;  ///< In a shared queue, its place among those posted, or 0. For a send, its batch.
};

/// Grows when it runs out, and never shrinks.
class MessageBuffers {
 public:
  explicit MessageBuffers(memory::Domain& domain) : domain_(domain) {}

  /// Makes sure that there are `count` in all, with one registration.
  void reserve(std::size_t count);
  MessageBuffer& take();
  void give_back(MessageBuffer& buffer) {
    buffer.order = 0;
    free_.push_back(buffer);
  }
  MessageBuffer& operator[](std::uint32_t id) { return buffers_[id]; }

 private:
  memory::Domain& domain_;
  std::vector<memory::Slab> slabs_;
  std::deque<MessageBuffer> buffers_;
  IntrusiveList<MessageBuffer> free_;
};

/// Keeps a shared receive queue filled.
///
/// A queue pair that dies half-way through a message may take a receive with it, and no completion says so.
/// So each death is a suspect, and one more receive is posted for it, as far as there is room. Receives are
/// consumed in order, so one that a later one has overtaken has left the queue: it is written off against
/// a suspect, and its buffer is not used again unless it completes after all, or the queue is made anew.
class SharedReceives {
 public:
  /// `depth` includes room for `replacements`, which may also use whatever isn't needed for promises.
  SharedReceives(memory::Domain& domain, fabric::CompletionQueue& completions, MessageBuffers& buffers,
                 std::uint32_t depth, std::uint32_t replacements);

  /// Room in the queue beyond `depth`: a card frees a receive's slot only when its completion is polled.
  static constexpr std::uint32_t slack = 16;

  [[nodiscard]] fabric::SharedReceiveQueue& queue() const { return *queue_; }

  /// Posts receives until `count` are known to be there.
  void fill_to(std::uint32_t count) {
    if (posted_count_ < count) post(count - posted_count_);
    if (suspects_ > 0) post_replacements(count);
  }
  /// Takes back a buffer whose completion has been handled.
  void completed(MessageBuffer& buffer);
  void queue_pair_gone();
  /// Starts again with an empty queue if the doubt has outgrown the room for it. Only when there is no queue pair,
  /// and no completion left to poll.
  void renew_if_in_doubt();
  [[nodiscard]] bool in_doubt() const { return suspects_ > replacements_ || !written_off_.empty(); }

 private:
  void post(std::uint32_t count);
  void post_replacements(std::uint32_t beyond);

  memory::Domain& domain_;
  fabric::CompletionQueue& completions_;
  MessageBuffers& buffers_;
  std::uint32_t depth_;
  std::uint32_t replacements_;
  memory::ResourceCounter::Token counted_;
  std::unique_ptr<fabric::SharedReceiveQueue> queue_;
  IntrusiveList<MessageBuffer> posted_;
  IntrusiveList<MessageBuffer> written_off_;
  std::uint32_t posted_count_ = 0;
  std::uint64_t last_order_ = 0;
  std::uint64_t suspects_ = 0;
  std::uint64_t last_suspect_order_ = 0;  // A receive posted after this can't have been lost yet.
};

}  // namespace longarm::queues
