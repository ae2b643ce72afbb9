#pragma once

#include <functional>
#include <longarm/buffer.hpp>
#include <longarm/bytes.hpp>
#include <longarm/error.hpp>
#include <memory>
#include <string>

namespace longarm {

namespace detail {
struct CallState;
}

/// The most bytes in a call's arguments, and in its result. Larger data is a payload.
inline constexpr std::size_t max_args_size = 1024;

/// What a call returns to the client.
struct Reply {
  std::string result;  ///< The handler's small result; any bytes.
  Bytes output;        ///< The part of the output space that the handler filled.
};

/// A call, as its handler sees it. Answer it once, now or later and from any thread; dropping it fails it.
/// Once it is answered or moved from, its methods throw `invalid_argument`.
class LONGARM_API Call {
 public:
  Call(Call&&) noexcept = default;
  Call& operator=(Call&& other) noexcept;
  ~Call();

  [[nodiscard]] std::string_view method() const;
  /// The name of the caller's token. Empty for the server's own `token`, or for none.
  [[nodiscard]] std::string_view token() const;
  /// The same for all calls of one connection. It expires when that has gone.
  [[nodiscard]] std::weak_ptr<const void> connection() const;
  /// Valid until the call is answered.
  [[nodiscard]] ConstBytes args() const;
  /// Page-aligned and pinned. The handler may keep it.
  [[nodiscard]] Buffer input() const;
  /// Known before the input has been read, too.
  [[nodiscard]] std::uint64_t input_size() const;
  /// How much output the client has room for.
  [[nodiscard]] std::uint64_t output_space() const;
  /// True once the client has given up or gone. An answer is then thrown away.
  [[nodiscard]] bool cancelled() const;

  /// For a handler with `places_input`, in place of an answer: reads the input into `place`, which is `input_size()`
  /// bytes of host memory, and then runs `next` as the handler. If the call ends first, `next` is destroyed without
  /// being run, and by then nothing writes to `place` any more.
  void receive(const Buffer& place, std::function<void(Call)> next);

  /// Answers, copying `result` and `output`. If either is too large, the client gets that error.
  /// For output on a GPU it waits for the stream, which only a blocking handler should.
  void reply(ConstBytes result = {}, ConstBytes output = {});
  /// Answers without copying `output`. Leave its bytes unchanged: they are sent after this returns.
  void reply(ConstBytes result, const Buffer& output);
  /// Gives the client `handler_failed` with this message.
  void fail(std::string_view message);
  /// Gives the client this error, with its own code.
  void refuse(const Error& error);

 private:
  friend struct detail::Internal;
  explicit Call(std::shared_ptr<detail::CallState> state) : state_(std::move(state)) {}
  [[nodiscard]] detail::CallState& state() const;

  std::shared_ptr<detail::CallState> state_;
};

}  // namespace longarm
