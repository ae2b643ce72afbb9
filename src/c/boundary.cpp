#include "c/boundary.hpp"

#include <array>
#include <longarm/call.hpp>

#include "base/settings.hpp"

namespace longarm::c {
namespace {

static_assert(LONGARM_INVALID_ARGUMENT == static_cast<int>(Errc::invalid_argument));
static_assert(LONGARM_CLOSED == static_cast<int>(Errc::closed));
static_assert(LONGARM_MAX_ARGS_SIZE == max_args_size);

/// It never allocates, since the error may be that there is no memory.
struct LastError {
  std::array<char, 2048> message;
  bool may_have_run;
};
thread_local LastError last_error{};

longarm_errc keep(Errc code, std::string_view message, bool may_have_run) noexcept {
  std::size_t size = std::min(message.size(), last_error.message.size() - 1);
  const auto continues_a_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; };
  while (size > 0 && size < message.size() && continues_a_character(message[size])) --size;
  last_error.message[message.copy(last_error.message.data(), size)] = '\0';
  last_error.may_have_run = may_have_run;
  return static_cast<longarm_errc>(code);
}

}  // namespace

longarm_errc note_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(error.errc(), error.what(), error.may_have_run());
  } catch (const std::bad_alloc&) {
    return keep(Errc::host_limit, "the process is out of memory", true);
  } catch (const std::exception& error) {
    return keep(Errc::system, error.what(), true);
  } catch (...) {
    return keep(Errc::system, "a callback threw an exception that isn't a std::exception", true);
  }
}

Duration to_duration(std::uint64_t milliseconds) {
  return Duration(static_cast<Duration::rep>(std::min<std::uint64_t>(milliseconds, Duration::max().count())));
}

std::optional<Transport> to_transport(const char* name) {
  if (name == nullptr || *name == '\0') return std::nullopt;
  return parse_transport(name);
}

void check_flags(std::uint64_t flags, std::uint64_t known) {
  if ((flags & ~known) != 0) {
    fail(Errc::not_supported, "flags is {:#x}, but this release knows only {:#x} here; upgrade Longarm", flags, known);
  }
}

void copy_sized(const void* given, Bytes known, const char* type) {
  constexpr std::size_t largest = 4096;
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < sizeof size || size > largest || size % sizeof size != 0) {
    fail(Errc::invalid_argument, "the size of the options is {}; set it to sizeof({})", size, type);
  }
  const ConstBytes bytes(given, size);
  const std::size_t common = std::min(size, known.size());
  if (!std::ranges::all_of(bytes.subspan(common), [](std::byte byte) { return byte == std::byte{0}; })) {
    fail(Errc::not_supported, "{} sets a field past the {} bytes that this release knows; upgrade Longarm", type,
         known.size());
  }
  std::memcpy(known.data(), given, common);
}

}  // namespace longarm::c

const char* longarm_last_error(void) { return longarm::c::last_error.message.data(); }

bool longarm_last_error_may_have_run(void) { return longarm::c::last_error.may_have_run; }

const char* longarm_version(void) { return LONGARM_VERSION; }
