// The handler's side of a call.

#include <cstdlib>
#include <longarm/gpu.hpp>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "server/calls/call_state.hpp"
#include "server/loop_thread.hpp"

namespace longarm {
namespace detail {
namespace {

/// A Call that is dropped inside its handler may be unwinding. Its failure waits for the exception's message.
struct HandlerRun {
  const CallState* call = nullptr;
  bool dropped = false;
};
thread_local HandlerRun handler_run;

bool is_on_its_thread(const CallState& call) {
  const loop::EventLoop* const running = LoopThread::current();
  return running != nullptr && running->mailbox() == call.origin->mailbox;
}

void deliver(std::shared_ptr<CallState> call) {
  if (is_on_its_thread(*call)) {
    call->owner->answered(*call);
  } else {
    // The mailbox is closed before any owner of a call is destroyed for good.
    const std::shared_ptr<loop::Mailbox> mailbox = call->origin->mailbox;
    mailbox->post([answered = std::move(call)] { answered->owner->answered(*answered); });
  }
}

void deliver_failure(std::shared_ptr<CallState> call, std::string_view what, Errc code = Errc::handler_failed) {
  call->error.emplace(code, fmt::format("method {} {}", quote(call->method), what), true);
  deliver(std::move(call));
}

/// Keeps the result, or else the error that the client gets for it.
bool accept_answer(CallState& call, ConstBytes result, std::uint64_t output_size) {
  const auto refuse = [&](Errc code, std::string_view part, std::uint64_t size, const std::string& limit) {
    call.error.emplace(code,
                       fmt::format("the {} of method {} is {} bytes, but {}", part, quote(call.method), size, limit),
                       true, code == Errc::output_too_small ? size : 0);
    return false;
  };
  if (is_on_gpu(result)) fail(Errc::invalid_argument, "a result must be host memory; send GPU memory as output");
  if (result.size() > max_args_size) {
    return refuse(Errc::too_large, "result", result.size(),
                  fmt::format("the limit is {}; the handler should send it as output", max_args_size));
  }
  if (output_size > call.origin->max_payload && !call.method.starts_with(wire::reserved_prefix)) {
    return refuse(Errc::too_large, "output", output_size,
                  fmt::format("the server's limit is {}; raise max_payload", call.origin->max_payload));
  }
  if (output_size > call.output_space) {
    return refuse(Errc::output_too_small, "output", output_size,
                  fmt::format("the space given is {}; give the call more", call.output_space));
  }
  if (!result.empty()) call.result = result.text();
  return true;
}

}  // namespace

void run_handler(const std::function<void(Call)>& handler, const std::shared_ptr<CallState>& call) {
  handler_run = {.call = call.get()};
  std::optional<std::string> thrown;
  Errc code = Errc::handler_failed;
  try {
    handler(Internal::make<Call>(call));
  } catch (const Error& error) {
    thrown = error.what();
    if (call->is_report) code = error.errc();
  } catch (const std::exception& error) {
    thrown = error.what();
  } catch (...) {
    thrown = "an exception that isn't a std::exception";
  }
  if (forked_since(call->origin->born)) std::_Exit(thrown ? EXIT_FAILURE : EXIT_SUCCESS);  // It must not go on serving.
  if (std::exchange(handler_run, {}).dropped) {
    deliver_failure(call, thrown ? "failed: " + printable(*thrown) : "failed: its handler gave no answer", code);
  } else if (thrown) {
    log(LogLevel::warning, "the handler of {} threw after it had let go of its call: {}", quote(call->method), *thrown);
  }
}

}  // namespace detail

Call& Call::operator=(Call&& other) noexcept {
  Call dropped(std::move(other));
  state_.swap(dropped.state_);
  return *this;
}

Call::~Call() {
  if (!state_ || forked_since(state_->origin->born)) return;
  if (detail::handler_run.call == state_.get()) {
    detail::handler_run.dropped = true;
  } else {
    detail::deliver_failure(std::move(state_), "failed: its handler gave no answer");
  }
}

detail::CallState& Call::state() const {
  if (!state_) longarm::fail(Errc::invalid_argument, "this call has been answered already, or moved from");
  if (forked_since(state_->origin->born)) {
    longarm::fail(Errc::invalid_argument, "a call can't be used in a forked child; answer it in the parent");
  }
  return *state_;
}

std::string_view Call::method() const { return state().method; }

std::string_view Call::token() const { return state().token; }

std::weak_ptr<const void> Call::connection() const { return state().connection; }

ConstBytes Call::args() const { return state().args; }

Buffer Call::input() const { return state().input; }

std::uint64_t Call::input_size() const { return state().input_size; }

std::uint64_t Call::output_space() const { return state().output_space; }

bool Call::cancelled() const { return state().cancelled; }

void Call::receive(const Buffer& place, std::function<void(Call)> next) {
  detail::CallState& call = state();
  if (call.placing != detail::CallState::Placing::wanted) {
    longarm::fail(Errc::invalid_argument, "this call has its input already; `receive` works once, with places_input");
  }
  if (place.size() != call.input_size || is_on_gpu(place.data()) || !next) {
    longarm::fail(Errc::invalid_argument, "`receive` takes a buffer of {} bytes of host memory, and a function",
                  call.input_size);
  }
  call.input = place;
  call.next = std::move(next);
  detail::deliver(std::move(state_));
}

void Call::reply(ConstBytes result, ConstBytes output) {
  detail::CallState& call = state();
  if (detail::accept_answer(call, result, output.size()) && !output.empty() && !call.cancelled) {
    call.output = detail::is_on_its_thread(call) ? call.origin->recent_buffers->allocate(output.size())
                                                 : call.origin->buffers->allocate(output.size());
    copy_bytes(call.output.bytes(), output);
  }
  detail::deliver(std::move(state_));
}

void Call::reply(ConstBytes result, const Buffer& output) {
  if (is_on_gpu(output.data())) return reply(result, ConstBytes(output.bytes()));
  detail::CallState& call = state();
  if (detail::accept_answer(call, result, output.size())) call.output = output;
  detail::deliver(std::move(state_));
}

void Call::refuse(const Error& error) {
  state().error.emplace(error.errc(), printable(error.what()), true, error.needed());
  detail::deliver(std::move(state_));
}

void Call::fail(std::string_view message) {
  const std::string what = "failed: " + printable(message);
  static_cast<void>(state());
  detail::deliver_failure(std::move(state_), what);
}

}  // namespace longarm
