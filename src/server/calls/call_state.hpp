#pragma once

#include <optional>

#include "loop/event_loop.hpp"
#include "server/calls/buffer_pool.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

class CallQueue;
class Worker;

/// The bytes that a call counts for, against its client's quota and its thread's.
struct Charge {
  std::uint64_t to_client = 0;
  std::uint64_t input = 0;
  std::uint64_t output = 0;
};

/// A call that needs most of a quota may overshoot it, or a few small ones that linger would shut it out.
inline bool fits_quota(std::uint64_t held, std::uint64_t more, std::uint64_t quota) {
  return held + more <= quota || (more > quota / 2 && held <= quota / 2);
}

/// One call on the server, shared by its connection and by the handler's Call. It serves one call after another.
struct CallState {
  explicit CallState(Worker& its_worker);

  /// Makes it as new, but for the room in its strings.
  void clear();

  Worker& worker;  ///< For the connection's thread only: the call may outlive it.
  const std::shared_ptr<loop::Mailbox> mailbox;
  const std::shared_ptr<BufferPool> buffers;
  const std::uint64_t max_payload;

  // Constant while the handler has the call.
  std::string method;
  std::string args;
  Buffer input;
  std::uint64_t output_space = 0;
  std::atomic<bool> cancelled = false;

  // The answer: written by whoever answers, and then read by the connection's thread.
  std::optional<Error> error;
  std::uint64_t needed = 0;
  std::string result;
  Buffer output;

  // The connection's thread alone uses the rest.
  enum class Phase : std::uint8_t { queued, reading, handling, writing, replying, flushing, over };
  Phase phase = Phase::queued;
  CallQueue* queue = nullptr;  ///< Null once the connection has let go of the call.
  std::uint32_t id = 0;
  bool is_report = false;  ///< A listing or a status, which the counters leave out.
  std::uint64_t input_size = 0;
  std::vector<std::byte> inline_input;
  wire::Spans input_spans;
  wire::Spans output_spans;
  std::uint64_t moved = 0;  ///< Bytes of the payload under way that have been posted.
  std::uint64_t last_batch = 0;
  Charge charge;
};

/// One thread's finished calls, kept for the next ones.
class SpareCalls {
 public:
  std::shared_ptr<CallState> take(Worker& worker);
  void give_back(std::shared_ptr<CallState> call);

 private:
  std::vector<std::shared_ptr<CallState>> calls_;
};

/// Runs a handler, and fails the call with what it throws if it hadn't answered.
void run_handler(const std::function<void(Call)>& handler, const std::shared_ptr<CallState>& call);

}  // namespace longarm::detail
