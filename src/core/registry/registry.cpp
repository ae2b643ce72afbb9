#include "registry/registry.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "registry/directory.hpp"
#include "registry/etcd.hpp"
#include "registry/hosted/protocol.hpp"
#include "wire/messages.hpp"

namespace longarm::registry {

std::vector<ServiceInfo> Query::matching(std::vector<ServiceInfo> servers) const {
  std::erase_if(servers, [&](const ServiceInfo& server) {
    const bool is_hidden = server.name.starts_with(wire::reserved_prefix) && !prefix.starts_with(wire::reserved_prefix);
    return is_hidden || (exact ? server.name != prefix : !server.name.starts_with(prefix));
  });
  return servers;
}

std::string effective_location(std::string_view location) {
  return trim(location).empty() ? environment("LONGARM_REGISTRY") : std::string(trim(location));
}

std::shared_ptr<Registry> open(std::string_view location) {
  const std::string chosen = effective_location(location);
  if (!hosted::hosts_in(chosen).empty()) return nullptr;
  // Not under TMPDIR or XDG_RUNTIME_DIR: those differ between a user's jobs and logins, which must find each other.
  if (chosen.empty()) return open_directory(fmt::format("/tmp/longarm-{}", geteuid()), Sharing::owner_only);

  const std::string lowered = lower_case(chosen);
  if (lowered.starts_with("etcd://") || lowered.starts_with("etcds://")) return open_etcd(EtcdUrl::parse(chosen));
  std::error_code error;
  if (looks_like_an_address(chosen) && !std::filesystem::is_directory(chosen, error)) {
    fail(Errc::invalid_argument,
         "{0} looks like an address; write longarm://{1} for a server that hosts a registry, etcd://{1} for etcd, or "
         "./{1} for a directory",
         quote(chosen), printable(chosen));
  }
  if (lowered.starts_with("longarm:") || lowered.starts_with("etcd:") || lowered.starts_with("etcds:") ||
      chosen.find("://") != std::string::npos || chosen.find('\0') != std::string::npos) {
    fail(Errc::invalid_argument,
         "{} is not a registry; give longarm://host, a directory, etcd://host:port or etcds://host:port",
         quote(chosen));
  }
  std::filesystem::path path = std::filesystem::absolute(chosen, error);
  if (error) throw errno_error("find registry directory " + quote(chosen), error.value());
  return open_directory(std::move(path), Sharing::by_permissions);
}

}  // namespace longarm::registry
