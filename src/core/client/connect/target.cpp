#include "client/connect/target.hpp"

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace longarm::detail {

ConnectTarget::ConnectTarget(std::string_view address) {
  address = trim(address);
  name_ = printable(address);
  if (address.starts_with('@')) {
    entry_.name = address.substr(1);
    registry::check_service_name(entry_.name);
    return;
  }
  host_ = HostAndPort::parse(address);
  if (host_.port == 0)
    fail(Errc::invalid_argument, "address {} has port 0; give the port that the server printed", name_);
  name_ = host_.to_string();
}

ConnectTarget::ConnectTarget(ServiceInfo server) : entry_(std::move(server)) {
  if (entry_.addresses.empty()) fail(Errc::invalid_argument, "service {} has no address", quote(entry_.name));
  name_ = printable(fmt::format("@{} at {}", entry_.name, entry_.addresses.front()));
}

ConnectTarget::ConnectTarget(const SocketAddress& address, std::uint64_t server_id)
    : ConnectTarget(address.to_string()) {
  entry_.server_id = server_id;
  wait_for_server = false;
}

std::optional<Candidate> ConnectTarget::at_hand() const {
  const std::optional<SocketAddress> address = host_.host.empty() ? std::nullopt : host_.numeric();
  if (!address) return std::nullopt;
  return Candidate{entry_.server_id, {*address}};
}

std::vector<Candidate> ConnectTarget::locate(const std::vector<ServiceInfo>& listed) const {
  if (!host_.host.empty()) return {{.addresses = host_.resolve()}};

  std::vector<Candidate> candidates;
  std::optional<Error> unusable;
  for (const ServiceInfo& entry : needs_registry() ? listed : std::vector{entry_}) {
    Candidate candidate{.server_id = entry.server_id, .addresses{}};
    for (const std::string& text : entry.addresses) {
      try {
        for (const SocketAddress& address : HostAndPort::parse(text).resolve()) candidate.addresses.push_back(address);
      } catch (const Error& error) {
        unusable = error;
      }
    }
    if (candidate.addresses.empty()) continue;
    // In random order, so that clients spread over the replicas.
    candidates.push_back(std::move(candidate));
    std::swap(candidates.back(), candidates[random_id() % candidates.size()]);
  }
  if (candidates.empty()) throw Error(unusable.value());
  return candidates;
}

}  // namespace longarm::detail
