#include "base/error.hpp"

#include <array>

#include "base/host.hpp"
#include "base/text.hpp"

namespace longarm {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "longarm"; }
  [[nodiscard]] std::string message(int code) const override {
    static constexpr std::array names{"success",          "invalid argument",
                                      "not found",        "out of range",
                                      "access denied",    "timed out",
                                      "cancelled",        "connection lost",
                                      "unreachable",      "stale region",
                                      "server full",      "unauthenticated",
                                      "protocol error",   "no device",
                                      "device limit",     "host limit",
                                      "address in use",   "unknown method",
                                      "handler failed",   "too large",
                                      "output too small", "registry error",
                                      "corrupt contents", "system error",
                                      "not supported",    "closed"};
    const auto index = static_cast<std::size_t>(code);
    return index < names.size() ? names[index] : "unknown error";
  }
};

constinit const Category the_category;

Origin usual_origin(Errc code) {
  switch (code) {
    case Errc::timed_out:
    case Errc::connection_lost:
    case Errc::unreachable:
    case Errc::registry:
      return Origin::network;
    case Errc::not_found:
    case Errc::stale:
    case Errc::server_full:
    case Errc::protocol:
    case Errc::unknown_method:
    case Errc::handler_failed:
    case Errc::corrupt:
      return Origin::server;
    default:
      return Origin::caller;
  }
}

Errc classify(int number) {
  switch (number) {
    case ENOENT:
      return Errc::not_found;
    case EACCES:
    case EPERM:
      return Errc::access_denied;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
      return Errc::host_limit;
    case EADDRINUSE:
      return Errc::address_in_use;
    default:
      return Errc::system;
  }
}

}  // namespace

const std::error_category& error_category() noexcept { return the_category; }

Error::Error(Errc code, const std::string& message, bool may_have_run, std::uint64_t needed)
    : std::system_error(make_error_code(code)),
      message_(message),
      origin_(usual_origin(code)),
      may_have_run_(may_have_run),
      needed_(needed) {}

Error Error::with_origin(Origin origin) const {
  Error changed = *this;
  changed.origin_ = origin;
  return changed;
}

std::string describe_errno(int number) { return std::generic_category().message(number); }

Error errno_error(std::string_view action, int number) {
  std::string remedy;
  if (number == EMFILE) {
    remedy = fmt::format("; the limit is {}: raise it with `ulimit -n` or LimitNOFILE=", descriptor_limit());
  } else if (number == EADDRINUSE) {
    remedy = "; stop what listens there, or choose another port";
  }
  return make_error(classify(number), "cannot {}: {}{}", action, describe_errno(number), remedy)
      .with_origin(Origin::caller);
}

Error current_error(std::string_view thrower) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return make_error(Errc::host_limit, "{} ran out of memory", thrower);
  } catch (const std::exception& error) {
    return make_error(Errc::system, "{} failed: {}", thrower, printable(error.what()));
  } catch (...) {
    return make_error(Errc::system, "{} threw something that isn't a std::exception", thrower);
  }
}

}  // namespace longarm
