#include "registry/etcd_url.hpp"

#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::registry {
namespace {

/// Removes what comes before `separator` from `text`, with the separator, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

void set_tls_file(EtcdUrl& url, std::string_view setting) {
  const std::string name = lower_case(trim(take_until(setting, '=')));
  std::string* file = name == "cacert" ? &url.ca_file
                      : name == "cert" ? &url.certificate_file
                      : name == "key"  ? &url.key_file
                                       : nullptr;
  if (file == nullptr) {
    fail(Errc::invalid_argument, "{} is not a setting of registry {}; choose from cacert, cert and key", quote(name),
         url.shown);
  }
  if (!url.tls)
    fail(Errc::invalid_argument, "registry {} has no TLS, so it takes no {}; use etcds://", url.shown, name);
  const std::string path(trim(setting));
  if (const int reason = access(path.c_str(), R_OK) < 0 ? errno : 0) {
    fail(Errc::invalid_argument, "cannot read {}, the {} of registry {}: {}", quote(path), name, url.shown,
         describe_errno(reason));
  }
  *file = std::filesystem::absolute(path);
}

}  // namespace

EtcdUrl EtcdUrl::parse(std::string_view text) {
  constexpr std::uint16_t etcd_port = 2379;
  std::string_view settings = text;
  std::string_view rest = take_until(settings, '?');

  EtcdUrl url;
  url.shown = printable(rest);
  url.tls = lower_case(take_until(rest, ':')) == "etcds";
  rest.remove_prefix(2);
  if (rest.find('@') != std::string_view::npos) {  // The URL is not shown: it may hold a password.
    fail(Errc::invalid_argument, "a registry URL takes no user or password; use etcds:// with a client certificate");
  }
  if (rest.find("://") != std::string_view::npos) {
    fail(Errc::invalid_argument, "registry {} has a second scheme; write etcd://host:port,host:port", url.shown);
  }

  for (std::string_view members = take_until(rest, '/'); !trim(members).empty();) {
    try {
      url.members.push_back(HostAndPort::parse(trim(take_until(members, ',')), etcd_port));
    } catch (const Error& error) {
      fail(Errc::invalid_argument, "registry {}: {}", url.shown, error.what());
    }
  }
  if (url.members.empty()) fail(Errc::invalid_argument, "registry {} names no host; add host:port", url.shown);

  while (rest.ends_with('/')) rest.remove_suffix(1);
  url.key_prefix = fmt::format("/{}/services/", rest.empty() ? "longarm" : rest);

  while (!settings.empty()) set_tls_file(url, take_until(settings, '&'));
  if (url.certificate_file.empty() != url.key_file.empty()) {
    fail(Errc::invalid_argument, "registry {} needs both cert= and key=, or neither", url.shown);
  }
  return url;
}

}  // namespace longarm::registry
