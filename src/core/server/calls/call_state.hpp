#pragma once

#include <list>
#include <optional>

#include "server/calls/quota.hpp"
#include "server/calls/recent_buffers.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

struct CallState;
/// A call moves between lists by splicing, which allocates nothing.
using CallList = std::list<std::shared_ptr<CallState>>;

/// Whoever is told, on the connection's thread, that a handler has answered a call or let go of it.
class CallOwner {
 public:
  virtual void answered(CallState& call) = 0;

 protected:
  ~CallOwner() = default;
};

/// What answering needs of the thread that took a call in. It may outlive that thread.
struct CallOrigin {
  std::shared_ptr<loop::Mailbox> mailbox;
  std::shared_ptr<BufferPool> buffers;
  RecentBuffers* recent_buffers = nullptr;  ///< Only for that thread.
  std::uint64_t max_payload = 0;
  unsigned born = 0;  ///< The `fork_generation` of the server's process.
};

/// One call on the server, shared by its connection and by the handler's Call. It serves one call after another.
struct CallState {
  enum class Phase : std::uint8_t {
    arrived,   ///< It has no quota yet.
    placed,    ///< Its handler has just said where the input goes.
    reading,   ///< Its input is being READ.
    handling,  ///< The handler, or the queue of its pool, has it.
    writing,   ///< It has been answered, and its output is being written.
    failing,   ///< Its error goes out once none of its requests is on the wire.
    replied,   ///< It ends once none of its requests is on the wire.
  };

  /// Whether the handler chooses where the input goes, and whether it has.
  enum class Placing : std::uint8_t { no, wanted, chosen };

  std::shared_ptr<const CallOrigin> origin;

  // Constant while the handler has the call.
  std::string method;
  std::string token;
  std::weak_ptr<const void> connection;
  std::string args;
  Buffer input;  ///< But for `Call::receive`, which sets it.
  std::uint64_t input_size = 0;
  Placing placing = Placing::no;
  std::uint64_t output_space = 0;
  bool is_report = false;  ///< A listing or a status, which the counters leave out.
  std::atomic<bool> cancelled = false;

  // The answer: written by whoever answers, and then read by the connection's thread.
  std::optional<Error> error;
  std::string result;
  Buffer output;
  std::function<void(Call)> next;  ///< From `Call::receive`, until it runs.

  // The connection's thread alone uses the rest.
  Phase phase = Phase::arrived;
  CallOwner* owner = nullptr;
  CallList* list = nullptr;
  CallList::iterator place;
  ThreadPool* pool = nullptr;  ///< Of a blocking handler.
  ThreadPool::JobId job = 0;
  std::uint32_t id = 0;
  std::vector<std::byte> inline_input;
  wire::Spans input_spans;
  wire::Spans output_spans;
  std::uint64_t moved = 0;  ///< Bytes of the payload under way that have been posted.
  std::uint64_t last_batch = 0;
  Charge charge;

  void move_to(CallList& other) { other.splice(other.end(), *std::exchange(list, &other), place); }
};

/// Runs a handler, and fails the call with what it throws if it hadn't answered.
void run_handler(const std::function<void(Call)>& handler, const std::shared_ptr<CallState>& call);

}  // namespace longarm::detail
