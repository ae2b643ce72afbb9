#include "registry/registry.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "registry/directory.hpp"
#include "registry/etcd.hpp"

namespace longarm::registry {

std::shared_ptr<Registry> open(std::string_view location) {
  const std::string chosen = trim(location).empty() ? environment("LONGARM_REGISTRY") : std::string(trim(location));
  // Not under TMPDIR or XDG_RUNTIME_DIR: those differ between a user's jobs and logins, which must find each other.
  if (chosen.empty()) return open_directory(fmt::format("/tmp/longarm-{}", geteuid()), Sharing::owner_only);

  const std::string lowered = lower_case(chosen);
  if (lowered.starts_with("etcd://") || lowered.starts_with("etcds://")) return open_etcd(EtcdUrl::parse(chosen));
  std::error_code error;
  if (looks_like_an_address(chosen) && !std::filesystem::is_directory(chosen, error)) {
    fail(Errc::invalid_argument, "{} looks like an address; write etcd://{} for etcd, or ./{} for a directory",
         quote(chosen), printable(chosen), printable(chosen));
  }
  if (lowered.starts_with("etcd:") || lowered.starts_with("etcds:") || chosen.find("://") != std::string::npos ||
      chosen.find('\0') != std::string::npos) {
    fail(Errc::invalid_argument, "{} is not a registry; give a directory, etcd://host:port or etcds://host:port",
         quote(chosen));
  }
  std::filesystem::path path = std::filesystem::absolute(chosen, error);
  if (error) throw errno_error("find registry directory " + quote(chosen), error.value());
  return open_directory(std::move(path), Sharing::by_permissions);
}

}  // namespace longarm::registry
