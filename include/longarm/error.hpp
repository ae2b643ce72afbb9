#pragma once

#include <cstdint>
#include <longarm/export.hpp>
#include <string>
#include <system_error>

namespace longarm {

/// What went wrong. The numbers are part of the wire protocol and never change.
enum class Errc {
  invalid_argument = 1,   ///< An option, name or address makes no sense.
  not_found = 2,          ///< No such region or file.
  out_of_range = 3,       ///< A range goes past the end of its region.
  access_denied = 4,      ///< A write to a read-only region, a right that a token lacks, or a file that can't be read.
  timed_out = 5,          ///< The deadline passed.
  cancelled = 6,          ///< The operation was cancelled.
  connection_lost = 7,    ///< The connection broke, or was reset.
  unreachable = 8,        ///< Nobody answers at the address.
  stale = 9,              ///< The region was revoked, or its server has stopped or restarted.
  server_full = 10,       ///< The server has as many clients as it takes.
  unauthenticated = 11,   ///< One side could not prove that it has the token, or the client is another user's.
  protocol = 12,          ///< The peer isn't Longarm, is of another wire version, or broke the rules.
  no_device = 13,         ///< The named transport can't be used here.
  device_limit = 14,      ///< A device, or a `Limits` setting, can't give what was asked for.
  host_limit = 15,        ///< Not enough memory, locked memory or descriptors.
  address_in_use = 16,    ///< Something else listens on the port.
  unknown_method = 17,    ///< The server has no handler of that name.
  handler_failed = 18,    ///< The handler threw, failed the call or dropped it.
  too_large = 19,         ///< A call's arguments, result or payload, or a key or value, exceed their limit.
  output_too_small = 20,  ///< A call's output, or a value, doesn't fit the space given for it.
  registry = 21,          ///< The registry can't be reached or understood.
  corrupt = 22,           ///< Contents don't match their digest.
  system = 23,            ///< A system or device call failed for another reason.
  not_supported = 24,     ///< This transport, or this kind of memory, doesn't allow it.
  closed = 25,            ///< The handle, or its connection or client, has been closed.
};

/// Whose doing an error is, which tells whether trying again can help.
enum class Origin : std::uint8_t {
  caller,   ///< A mistake, a limit of this host, or a cancel. The same request would fail again, at any server.
  network,  ///< No answer came, or the connection broke. Another try may succeed.
  server,   ///< The server answered, and could not do it. It may later, or another server may.
};

LONGARM_API const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(Errc code) noexcept { return {static_cast<int>(code), error_category()}; }

/// The one exception type of the library. `what()` is a single line that names the cause and the remedy.
class LONGARM_API Error : public std::system_error {
 public:
  Error(Errc code, const std::string& message, bool may_have_run = false, std::uint64_t needed = 0);

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }
  [[nodiscard]] Errc errc() const noexcept { return static_cast<Errc>(code().value()); }

  [[nodiscard]] Origin origin() const noexcept { return origin_; }
  /// The same error, with an origin other than the usual one for its code.
  [[nodiscard]] Error with_origin(Origin origin) const;

  /// For a call or an atomic: false if the server is known not to have run it, so that it is safe to repeat.
  [[nodiscard]] bool may_have_run() const noexcept { return may_have_run_; }
  /// For `output_too_small`: the bytes that there must be room for.
  [[nodiscard]] std::uint64_t needed() const noexcept { return needed_; }

 private:
  std::runtime_error message_;  // Copies without throwing, unlike a string.
  Origin origin_;
  bool may_have_run_;
  std::uint64_t needed_;
};

}  // namespace longarm

template <>
struct std::is_error_code_enum<longarm::Errc> : std::true_type {};
